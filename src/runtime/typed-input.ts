import type { TurnStarted } from '../protocol/entries.js'
import { type ContentPart, textOf } from '../protocol/messages.js'
import type { Program } from './run.js'

/** What a run starts with. */
export type RunInput = Pick<TurnStarted, 'input' | 'typed' | 'value' | 'origin' | 'record'>

const TOKEN = /\s*(?:[\p{L}\p{N}\p{M}]+|\S)/guy

/** A run's start with the input that `run` middleware passed on, and with the user's own part of it if the two differ. */
export function withInput(start: RunInput, program: Program, given: unknown): RunInput {
  const { input } = program.readInput(given)
  if (start.origin || JSON.stringify(input) === JSON.stringify(start.input)) return { ...start, input }
  const text = input.map((part) => textOf([part])).join('\n')
  const typed = start.input.map((part): ContentPart => {
    if (part.type === 'text')
      return { type: 'text', text: text.includes(part.text) ? part.text : keptOf(part.text, text) }
    const kept = input.find((one) => one.type !== 'text' && one.data === part.data && one.url === part.url)
    if (!kept) return { type: 'text', text: '…' }
    const { name, ...unnamed } = part
    return 'name' in kept && kept.name === name ? part : unnamed
  })
  return { ...start, input, typed }
}

/** What middleware removed must not be stored. A word is kept only if it was passed on next to one of its neighbors. */
function keptOf(typed: string, passedOn: string): string {
  const pairsIn = (tokens: string[]): string[] => tokens.map((token, index) => token.trimStart() + tokens[index + 1])
  const passed = new Set(pairsIn(passedOn.match(TOKEN) ?? []).slice(0, -1))
  const tokens = typed.match(TOKEN) ?? []
  const paired = pairsIn(tokens).map((pair) => passed.has(pair))
  const isKept = (index: number): boolean | undefined => paired[index] || paired[index - 1]
  return tokens.map((token, index) => (isKept(index) ? token : !index ? '…' : isKept(index - 1) ? ' …' : '')).join('')
}
