// Runs the server scenarios of the official MCP conformance suite against mcpHandler. The suite needs Node 22.
import { execFile } from 'node:child_process'
import { Agent, workflow } from 'loopwright'
import { mcpHandler } from 'loopwright/mcp'
import { ScriptedModel } from 'loopwright/testing'
import { listen } from '../protocols/support/shop.js'

const SUITE = '@modelcontextprotocol/conformance@0.1.16'

/** The scenarios for what an agent as a tool does not have, by the start of their names. */
const NOT_OFFERED = {
  'resources-': 'it has no resources',
  'prompts-': 'it has no prompts',
  'completion-': 'it has no prompts or resources to complete',
  'logging-': 'it sends progress, not log messages',
  'tools-call-with-logging': 'it sends progress, not log messages',
  'tools-call-sampling': 'an agent has its own model',
  'tools-call-image': 'an answer is text or JSON',
  'tools-call-audio': 'an answer is text or JSON',
  'tools-call-embedded-resource': 'an answer is text or JSON',
  'tools-call-mixed-content': 'an answer is text or JSON',
}

const object = (properties = {}, rest = {}) => ({ type: 'object', properties, ...rest })
const flow = (name: string, run, input = object()) => workflow({ name, input, run })
const asking = (name: string, form) => flow(name, (steps, input) => steps.wait('form', form, { input }))
const titled = (...values: string[]) => values.map((value) => ({ const: value, title: value.toUpperCase() }))
const text = { type: 'string' }
const choices = ['option1', 'option2', 'option3']

/** Each scenario calls a tool of a fixed name, with fixed arguments. */
const AGENTS = {
  'tools-call-simple-text': flow('test_simple_text', () => 'This is a simple text response for testing.'),
  'tools-call-error': flow('test_error_handling', () => Promise.reject(new Error('It always fails.'))),
  'tools-call-with-progress': flow('test_tool_with_progress', async (steps) => {
    for (const name of ['one', 'two', 'three'])
      await steps.step(name, () => new Promise((done) => setTimeout(done, 50)))
    return 'Done.'
  }),
  'server-sse-polling': flow('test_reconnection', () => 'Done.'),
  'tools-call-elicitation': asking(
    'test_elicitation',
    object({ username: text, email: text }, { required: ['username', 'email'] }),
  ),
  'elicitation-sep1034-defaults': asking(
    'test_elicitation_sep1034_defaults',
    object({
      name: { ...text, default: 'John Doe' },
      age: { type: 'integer', default: 30 },
      score: { type: 'number', default: 95.5 },
      status: { ...text, enum: ['active', 'inactive', 'pending'], default: 'active' },
      verified: { type: 'boolean', default: true },
    }),
  ),
  'elicitation-sep1330-enums': asking(
    'test_elicitation_sep1330_enums',
    object({
      untitledSingle: { ...text, enum: choices },
      titledSingle: { ...text, oneOf: titled('value1', 'value2') },
      legacyEnum: { ...text, enum: ['opt1', 'opt2'], enumNames: ['One', 'Two'] },
      untitledMulti: { type: 'array', items: { ...text, enum: choices } },
      titledMulti: { type: 'array', items: { anyOf: titled('value1', 'value2') } },
    }),
  ),
  'json-schema-2020-12': flow(
    'json_schema_2020_12_tool',
    () => 'Done.',
    object(
      { name: text, address: { $ref: '#/$defs/address' } },
      {
        $schema: 'https://json-schema.org/draft/2020-12/schema',
        $defs: { address: object({ street: text, city: text }) },
        additionalProperties: false,
      },
    ),
  ),
}

if (Number.parseInt(process.versions.node, 10) < 22)
  throw new Error('The MCP conformance suite needs Node 22 or later.')

const suite = (...args: string[]) =>
  new Promise<{ failed: boolean; output: string }>((resolve) => {
    execFile('npx', ['--yes', SUITE, ...args], (error, stdout, stderr) =>
      resolve({ failed: !!error, output: stdout + stderr }),
    )
  })
const listed = await suite('list', '--server')
const all = [...listed.output.matchAll(/^ {2}- (\S+)/gm)].map((match) => match[1])
if (all.length === 0) throw new Error(`Could not list the scenarios:\n${listed.output}`)

const scenarios = process.argv.length > 2 ? process.argv.slice(2) : all
let passed = 0
for (const scenario of scenarios) {
  const agent = AGENTS[scenario] ?? new Agent({ model: new ScriptedModel(() => 'Hello.') })
  const server = await listen(
    mcpHandler({ agent, authenticate: () => ({ userId: 'suite' }), userApproves: true, onError() {} }),
  )
  const { failed, output } = await suite('server', '--url', `${server.url}/mcp`, '--scenario', scenario)
  server.close()
  const reason = Object.entries(NOT_OFFERED).find(([start]) => scenario.startsWith(start))?.[1]
  if (!failed) passed++
  console.log(
    failed ? 'FAIL' : 'pass',
    scenario,
    failed && reason ? `(${reason})` : (/Passed: .*/.exec(output)?.[0] ?? ''),
  )
  if (!failed || reason) continue
  console.log(output)
  process.exitCode = 1
}
console.log(`${passed} of ${scenarios.length} scenarios passed.`)
