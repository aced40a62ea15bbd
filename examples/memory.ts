// What a user says in one conversation is known in the next, and to no other user.
import assert from 'node:assert/strict'
import { Agent, MemoryStore, textOf } from 'loopwright'
import { memory } from 'loopwright/memory'
import { ScriptedModel } from 'loopwright/testing'

const store = new MemoryStore()
const memories = memory({ store, scope: (deps: { userId: string }) => deps.userId })
const model = new ScriptedModel([
  { toolCalls: [{ name: 'remember', input: { text: 'Prefers an aisle seat on flights.' } }] },
  'Noted.',
  'I will look for an aisle seat.',
  'Which seat would you like?',
])
const agent = new Agent({ model, store, middleware: [memories] })
const lastSeen = (): string => textOf(model.requests.at(-1)?.messages.at(-1)?.content ?? [])

await agent.session('monday')('I always want an aisle seat.', { deps: { userId: 'ada' } })

await agent.session('friday')('Book me a flight to Rome.', { deps: { userId: 'ada' } })
console.log(lastSeen())
assert.match(lastSeen(), /aisle seat/)

await agent.session('other')('Book me a flight to Rome.', { deps: { userId: 'bob' } })
assert.doesNotMatch(lastSeen(), /aisle seat/)

console.log(await memories.list('ada'))
await memories.clear('ada')
assert.deepEqual(await memories.list('ada'), [])
