// Runs the client scenarios of the official MCP conformance suite, one at a time. The suite needs Node 22.
import { spawnSync } from 'node:child_process'

const SUITE = '@modelcontextprotocol/conformance@0.1.16'
const CLIENT = 'node --import tsx test/mcp-conformance/client.ts'
/** Its authorization server names an issuer other than its own URL, which RFC 8414 tells clients to refuse. */
const KNOWN_FAILURE = 'auth/2025-03-26-oauth-metadata-backcompat'

if (Number.parseInt(process.versions.node, 10) < 22)
  throw new Error('The MCP conformance suite needs Node 22 or later.')

const suite = (...args: string[]) => spawnSync('npx', ['--yes', SUITE, ...args], { encoding: 'utf8' })
const listed = suite('list', '--client')
const all = [...listed.stdout.matchAll(/^ {2}- (\S+)/gm)].map((match) => match[1])
if (all.length === 0) throw new Error(`Could not list the scenarios:\n${listed.stderr}`)

const scenarios = process.argv.length > 2 ? process.argv.slice(2) : all
let passed = 0
for (const scenario of scenarios) {
  const { status, stdout, stderr } = suite('client', '--command', CLIENT, '--scenario', scenario)
  console.log(status === 0 ? 'pass' : 'FAIL', scenario)
  if (status === 0) passed++
  else if (scenario !== KNOWN_FAILURE) {
    console.log(stdout, stderr)
    process.exitCode = 1
  }
}
console.log(`${passed} of ${scenarios.length} scenarios passed.`)
