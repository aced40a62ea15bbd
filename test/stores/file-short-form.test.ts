import * as fs from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { Agent, tool } from 'loopwright'
import { FileStore, readSessionFile } from 'loopwright/file'
import { ScriptedModel } from 'loopwright/testing'
import { expect, test } from 'vitest'
import { calls } from '../core/helpers.js'
import { note, scratchFolders } from './support/basics.js'

const scratch = scratchFolders()
const LARGE = 'large'.repeat(8000)

const oneOf = fc.constantFrom
/** Fields that are left undefined are absent. Few values, so that lines often agree with the ones before them. */
const count = oneOf(0, 0, 1, 2, -1, 0.1, 0.3, 1e21, 1798880475064)
const odd = (...usual) => oneOf(...usual, ...usual, undefined, null, 0, '', [], 'other')
const text = oneOf('', 'Done.', 'Other.', '"turnEnded", "$store":"idle"', LARGE)
const id = oneOf('a', 'b')
const counts = (...names) => Object.fromEntries(names.map((name) => [name, count]))
const objectOf = (fields) =>
  fc.oneof({ weight: 3, arbitrary: fc.record(fields) }, fc.record({ ...fields, extra: count }, { requiredKeys: [] }))
const parts = fc.array(
  fc.oneof(
    fc.record({ type: oneOf('text', 'text', 'reasoning'), text, providerData: oneOf(undefined, undefined, { id: 1 }) }),
    fc.record({
      type: oneOf('toolCall'),
      id,
      name: id,
      input: odd({ text: LARGE }),
      originalId: oneOf(undefined, 'c'),
    }),
  ),
  { maxLength: 2 },
)
const timing = { attempts: odd(1, 2), durationMs: fc.oneof(count, odd(0)), startedAt: fc.oneof(count, odd(1)) }
const entryOf = (type, fields) =>
  fc.record({ type: oneOf(type), at: count, task: oneOf('1', '1', '2', '1/a/agent', undefined), ...fields })
const entry = fc.oneof(
  entryOf('turnStarted', { runId: id, input: parts, identity: odd(['p', 't']), agent: odd('support') }),
  entryOf('modelReplied', {
    content: parts,
    model: odd('small', 'large', LARGE),
    ending: odd('complete', 'truncated'),
    finishReason: odd('complete', 'stop'),
    firstTokenMs: odd(0, 5),
    usage: objectOf(counts('inputTokens', 'outputTokens', 'cacheReadTokens', 'cacheWriteTokens', 'reasoningTokens')),
    context: objectOf(counts('budgetTokens', 'estimatedTokens', 'messages', 'omittedMessages')),
    unreported: fc.oneof(odd(), objectOf(counts('tokens', 'costUsd'))),
    fingerprints: fc.oneof(odd(), objectOf({ prompt: odd('p'), tools: odd('t') })),
    ...timing,
  }),
  entryOf('toolStarted', { callId: id, safe: fc.boolean(), effect: odd('e') }),
  entryOf('toolFinished', {
    callId: id,
    status: oneOf('ok', 'error'),
    output: fc.oneof(text, odd({ type: 'turnEnded', $: [0] })),
    sideEffect: odd(true),
    queuedMs: odd(0, 1),
    ...timing,
  }),
  entryOf('turnEnded', { stopReason: oneOf('completed', 'aborted'), text }),
  oneOf(note('between'), { type: 'checkpoint', at: 1, position: 0, snapshot: {} }),
)
const write = fc.record({
  entries: fc.array(entry, { minLength: 1, maxLength: 8 }),
  state: oneOf('running', 'idle', 'paused'),
  /** Where the writer starts to read. */
  from: oneOf('start', 'position', 'checkpoint'),
})

test('any entries read back as they were appended, from the start, a position or a checkpoint', async () => {
  const roundTrip = fc.asyncProperty(fc.array(write, { minLength: 8, maxLength: 12 }), async (writes) => {
    const store = new FileStore({ dir: scratch() })
    const positions = []
    for (const { entries, state, from } of writes) {
      const options = { start: {}, position: { after: positions.at(-1) }, checkpoint: { checkpoints: 1 } }[from]
      const lease = await store.open('s', options)
      positions.push(await lease.append(entries, { state, title: '', pending: [] }))
      await lease.release()
      expect((await store.status('s')).state).toBe(state === 'running' ? 'interrupted' : state)
    }
    const log = JSON.parse(JSON.stringify(writes.flatMap(({ entries }) => entries)))
    expect((await store.read('s')).entries).toStrictEqual(log)
    for (const after of positions) {
      const { entries, continues } = await store.read('s', { after })
      expect([entries, continues]).toStrictEqual([log.slice(after.entries), true])
    }
    const checkpoint = log.findLastIndex(({ type }) => type === 'checkpoint')
    expect((await store.read('s', { checkpoints: 1 })).entries).toStrictEqual(log.slice(Math.max(0, checkpoint)))
  })
  await fc.assert(roundTrip, { seed: 5, numRuns: 60 })
})

/** A session of two turns with a side effect in each, and the lines of its file. */
async function twoTurns() {
  const store = new FileStore({ dir: scratch() })
  const pay = tool({ name: 'pay', description: 'Pays.', input: { type: 'object' }, execute: () => 'The receipt.' })
  const model = new ScriptedModel([calls(['pay', { to: 'Ann' }]), 'One answer.', calls(['pay', {}]), 'Another.'])
  const session = new Agent({ model, tools: [pay], store }).session('s')
  for (const question of ['One question.', 'More.']) await session(question)
  const lines = fs.readFileSync(store.pathOf('s'), 'utf8').match(/.+\n/g)
  const save = (changed) => fs.writeFileSync(store.pathOf('s'), changed.join(''))
  const reopen = () => new Agent({ model: new ScriptedModel(['Yes.']), tools: [pay], store }).session('s')
  return { store, lines, save, reopen }
}

test('a turn holds its answer, the id of its call and its time once each, as plain text', async () => {
  const { store, lines } = await twoTurns()
  const [started, , { callId }] = (await store.read('s')).entries
  const turn = lines.slice(1, 7).join('')
  for (const fact of ['One answer.', callId, started.runId, `${started.at}`.slice(0, 8), '"Ann"', 'The receipt.']) {
    expect(turn.split(fact), fact).toHaveLength(2)
  }
})

test('a file that ends after any line, or within the next, has the right status and is continued from there', async () => {
  const { store, lines, save } = await twoTurns()
  const { entries } = await store.read('s')
  for (let kept = 1; kept < entries.length; kept++) {
    save([...lines.slice(0, kept + 1), lines[kept + 1].slice(0, -3)])
    expect((await store.status('s')).state).toBe(entries[kept - 1].type === 'turnEnded' ? 'idle' : 'interrupted')
    const { position } = await store.read('s')
    save(lines)
    expect((await store.read('s', { after: position })).entries).toEqual(entries.slice(kept))
  }
})

test.each([
  ['a lost line', (lines) => lines.toSpliced(3, 1), 'line 4: an earlier line of its turn is missing'],
  ['a lost start of a turn', (lines) => lines.toSpliced(7, 1), 'line 8: an earlier line'],
  ['a repeated line', (lines) => lines.toSpliced(3, 0, lines[3]), 'line 5: an earlier line'],
  ['no row', (lines) => lines.with(3, lines[3].replace('"$"', '"%"')), 'line 4: it is not a log entry'],
  ['a row that is no list', (lines) => lines.with(3, '{"type":"toolStarted","$":2}\n'), 'line 4: its "$" is invalid'],
  ['text for a time', (lines) => lines.with(3, '{"type":"toolStarted","$":[2,"1"]}\n'), 'line 4: the "at"'],
  ['a long row', (lines) => lines.with(3, '{"type":"toolStarted","$":[2,0,0,0,0,0,0]}\n'), 'too many cells'],
])('a file with %s is refused', async (_, change, words) => {
  const { store, lines, save } = await twoTurns()
  save(change(lines))
  await expect(store.read('s')).rejects.toMatchObject({
    code: 'store_corrupt',
    message: expect.stringContaining(words),
  })
})

test.each([2, 3, 4, 5, 6])('the start of one turn is not joined to the end of another at line %i', async (first) => {
  const { lines, save, reopen } = await twoTurns()
  save(lines.toSpliced(first, 6))
  const copy = join(scratch(), 'copy.jsonl')
  fs.writeFileSync(copy, lines.toSpliced(first, 6).join(''))
  await expect(readSessionFile(copy)).rejects.toMatchObject({ code: 'store_corrupt' })
  await expect(reopen().runs()).rejects.toMatchObject({ code: 'store_corrupt' })
})

test('the lines that the docs give in place of damaged ones keep the rest of the session', async () => {
  const { lines, save, reopen } = await twoTurns()
  const docs = fs.readFileSync(new URL('../../docs/log-format.md', import.meta.url), 'utf8')
  const replacements = docs.match(/### Repairing a file.*?```json\n(.*?)```/s)[1].match(/.+\n/g)
  expect(replacements).toHaveLength(6)
  for (const [index, line] of replacements.entries()) {
    save(lines.with(index + 1, line))
    const session = reopen()
    await session('Are you there?')
    expect(await session.runs()).toMatchObject([
      { stopReason: 'completed', toolCalls: [{ status: 'ok' }] },
      { text: 'Another.', toolCalls: [{ output: 'The receipt.' }] },
      { text: 'Yes.' },
    ])
    const [{ runId }] = await session.runs()
    expect((await session.rewind({ before: runId })).sideEffects).toHaveLength(2)
  }
})
