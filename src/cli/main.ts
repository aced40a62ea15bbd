#!/usr/bin/env node
import { Console } from 'node:console'
import { writeSync } from 'node:fs'
import { createRequire } from 'node:module'
import { parseArgs } from 'node:util'
import { printableJson } from '../support/printable.js'
import { messageOf } from '../support/text.js'
import { type Command, complain, type Flags, misuse } from './command.js'
import { copy } from './copy-command.js'
import { dev } from './dev-command.js'
import { evalCommand } from './eval-command.js'
import { stats, trace } from './run-commands.js'
import { doctor, lint } from './setup-commands.js'

const COMMANDS = new Map(Object.entries({ dev, eval: evalCommand, doctor, lint, trace, stats, copy }))
const COMMON_FLAGS: Command['flags'] = { json: ['Print JSON'], help: ['Show this help'] }
const EXIT_CODES = 'Exit codes: 0 all is well, 1 something was found or failed its check, 2 the command could not run.'

const table = (rows: string[][]): string => rows.map(([left = '', right]) => `  ${left.padEnd(27)}${right}`).join('\n')

function overview(): string {
  const rows = Array.from(COMMANDS, ([name, { usage, summary }]) => [`${name} ${usage}`, summary])
  return `Usage: loopwright <command> [--json] [--help]\n       loopwright --version\n\n${table(rows)}\n\n${EXIT_CODES}`
}

async function main([name = '', ...args]: string[]): Promise<[output: string, code: number]> {
  if (['--help', '-h', 'help'].includes(name))
    return COMMANDS.has(`${args[0]}`) ? main([...args, '--help']) : [overview(), 0]
  if (['--version', '-v'].includes(name)) return [createRequire(import.meta.url)('loopwright/package.json').version, 0]
  const command = COMMANDS.get(name)
  if (!command) throw misuse(`${name ? `There is no command "${name}"` : 'Name a command'}.\n\n${overview()}`)

  const flags = Object.entries({ ...command.flags, ...COMMON_FLAGS })
  const usage = `Usage: loopwright ${name} ${command.usage} [flags]`
  const options = Object.fromEntries(
    flags.map(([flag, [, value]]) => [flag, { type: value ? 'string' : 'boolean' } as const]),
  )
  const help = { type: 'boolean', short: 'h' } as const
  const config = { args, options: { ...options, help }, allowPositionals: true }
  const flagTable = table(flags.map(([flag, [text, value]]) => [`--${flag}${value ? ` <${value}>` : ''}`, text]))
  for (const token of parseArgs({ ...config, strict: false, tokens: true }).tokens) {
    if (token.kind !== 'option' || Object.hasOwn(config.options, token.name)) continue
    throw misuse(`${name} has no flag ${token.rawName}. Its flags are:\n\n${flagTable}`)
  }
  const { values, positionals } = parseArgs(config)
  if (values.help) return [`${usage}\n\n${command.summary}.\n\n${flagTable}\n\n${EXIT_CODES}`, 0]
  const [least, most] = command.takes
  if (positionals.length < least) throw misuse(`An argument is missing.\n${usage}`)
  if (positionals.length > most) throw misuse(`There are too many arguments. Quote a path that has spaces.\n${usage}`)

  const report = await command.run(positionals, values as Flags)
  return [(values as Flags).json ? printableJson(report.json) : report.text, report.troubled ? 1 : 0]
}

// A module that is loaded may log, and may hold connections open: neither must spoil the output or delay the exit.
globalThis.console = new Console(process.stderr)
// A reader such as `head` may leave early.
process.stdout.on('error', (error: NodeJS.ErrnoException) => process.exit(error.code === 'EPIPE' ? 0 : 2))

/** A module's code can end the process, or leave it with nothing to wait for. Neither may pass for a result. */
function endedEarly(): void {
  const causes = 'an uncaught error, a call of process.exit(), or a promise that never settles'
  writeSync(2, `loopwright: The process ended before the command was done. Look in the module for ${causes}.\n`)
  process.exitCode = 2
}

const args = process.argv.slice(2)
// The console holds the module in a child process, and reports by itself when that ends.
if (args[0] !== 'dev') process.on('exit', endedEarly)
main(args)
  .finally(() => process.off('exit', endedEarly))
  .then(
    ([output, code]) => process.stdout.write(`${output}\n`, (error) => error || process.exit(code)),
    (error) => {
      complain(messageOf(error))
      process.stderr.write('', () => process.exit(2))
    },
  )
