// The model sees one line for each skill, and loads the instructions and files that the task needs.
import assert from 'node:assert/strict'
import { Agent } from 'loopwright'
import { skills } from 'loopwright/skills'
import { ScriptedModel } from 'loopwright/testing'

const model = new ScriptedModel([
  { toolCalls: [{ name: 'load_skill', input: { name: 'refunds' } }] },
  { toolCalls: [{ name: 'read_skill_file', input: { name: 'refunds', path: 'references/periods.md' } }] },
  'You can return shoes within 60 days. What is your order number?',
])
const library = await skills({ dirs: [new URL('library', import.meta.url)] })
const agent = new Agent({ model, systemPrompt: 'You help the customers of a shop.', middleware: [library] })
const result = await agent('Can I still return my shoes?')

console.log(`${model.requests[0]?.system}\n`)
for (const { name, output } of result.toolCalls) console.log(`${name}:\n${output}\n`)
console.log(result.text)
assert.match(String(result.toolCalls[1]?.output), /Shoes \| 60 days/)
