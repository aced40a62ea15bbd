import { mkdtempSync, readdirSync, readFileSync, rmSync, statSync, truncateSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import fc from 'fast-check'
import { MemoryStore } from 'loopwright'
import { FileStore } from 'loopwright/file'
import { memory } from 'loopwright/memory'
import { expect, onTestFinished, test } from 'vitest'

const open = (store) => memory({ scope: () => 'ada', store })
const textsIn = async (store, scope = 'ada') => (await open(store).list(scope)).map(({ text }) => text)

function onDisk() {
  const dir = mkdtempSync(join(tmpdir(), 'memory-'))
  onTestFinished(() => rmSync(dir, { recursive: true }))
  const files = () => readdirSync(dir, { recursive: true }).map((name) => join(dir, name))
  const bytes = () =>
    files()
      .map((path) => (statSync(path).isFile() ? readFileSync(path, 'utf8') : ''))
      .join()
  return { store: new FileStore({ dir }), bytes }
}

/** A store with only the required members, whose writes stop for good at one of them, before or after it is durable. */
function crashing(store, step, onAppend = (_sessionId) => {}) {
  let steps = 0
  const guard =
    (write) =>
    async (...args) => {
      if (steps++ >= step) throw new Error('crashed')
      const result = await write(...args)
      if (steps++ >= step) throw new Error('crashed')
      return result
    }
  return {
    list: () => store.list(),
    read: (...args) => store.read(...args),
    async open(sessionId, options) {
      const lease = await store.open(sessionId, options)
      const append = (entries) => lease.append(entries).finally(() => onAppend(sessionId))
      const { entries, continues, position } = lease
      return {
        entries,
        continues,
        position,
        append: guard(append),
        delete: guard(() => lease.delete()),
        release: () => lease.release(),
      }
    },
  }
}

test('erasing, correcting and clearing remove the bytes from the files', async () => {
  const { store, bytes } = onDisk()
  const memories = open(store)
  const filler = Array.from({ length: 1_100 }, (_, n) => `Fact ${n} ${'detail '.repeat(20)}`.trim())
  const [secret, home] = await memories.add('ada', ['SECRET', 'Lives in PARIS', ...filler])
  await memories.add('bob', ['Has a dog'])
  expect(bytes()).toMatch(/SECRET.*PARIS/)
  expect([await memories.delete('ada', secret.id), await memories.delete('ada', secret.id)]).toEqual([true, false])
  await memories.update('ada', home.id, 'Lives in Rome')
  expect(bytes()).not.toMatch(/SECRET|PARIS/)
  expect(await textsIn(store)).toEqual(['Lives in Rome', ...filler])

  await memories.clear('ada')
  expect(bytes()).not.toMatch(/Rome|Fact|"ada/)
  expect([await textsIn(store), await textsIn(store, 'bob')]).toEqual([[], ['Has a dog']])
})

test.each([0, 1, 2, 3, 4, 5])(
  'a crash at step %i of an erase loses no other memory and leaves no copy',
  async (step) => {
    const { store, bytes } = onDisk()
    const survivor = open(store)
    const [, secret] = await survivor.add('ada', ['One', 'SECRET', 'Two'])
    await expect(open(crashing(store, step)).delete('ada', secret.id)).rejects.toThrow('crashed')

    const after = await textsIn(store)
    expect(after).toEqual(step < 3 ? ['One', 'SECRET', 'Two'] : ['One', 'Two'])
    expect(bytes().includes('SECRET')).toBe(step < 3)
    await survivor.delete('ada', secret.id)
    expect(bytes()).not.toContain('SECRET')
    expect(await textsIn(store)).toEqual(['One', 'Two'])
  },
)

test('a copy that a crash tore neither counts nor keeps a memory that is erased later', async () => {
  const { store, bytes } = onDisk()
  const [secret, other] = await open(store).add('ada', ['SECRET', 'Other', 'Last'])
  let path
  const dying = crashing(store, 3, (sessionId) => (path = store.pathOf(sessionId)))
  await expect(open(dying).delete('ada', other.id)).rejects.toThrow('crashed')
  truncateSync(path, readFileSync(path, 'utf8').indexOf('Last'))
  expect(await textsIn(store)).toEqual(['SECRET', 'Other', 'Last'])
  await open(store).delete('ada', secret.id)
  expect(bytes()).not.toContain('SECRET')
  expect(await textsIn(store)).toEqual(['Other', 'Last'])
})

test('a clear that crashed is finished by the next one', async () => {
  for (let step = 0; step < 8; step++) {
    const store = new MemoryStore()
    await open(store).add('ada', ['One'])
    await expect(open(crashing(store, step)).clear('ada')).rejects.toThrow('crashed')
    await open(store).clear('ada')
    expect(await store.list()).toEqual([])
  }
})

test('writers that share files lose nothing', async () => {
  const { store } = onDisk()
  const [one, other] = [open(store), open(store)]
  const doomed = await one.add('ada', ['Doomed 1', 'Doomed 2', 'Doomed 3'])
  const facts = Array.from({ length: 6 }, (_, n) => `Fact ${n}`)
  await Promise.all([
    ...facts.flatMap((fact) => [one.add('ada', [fact]), other.add('ada', [fact]), one.list('ada')]),
    ...doomed.map(({ id }) => other.delete('ada', id)),
  ])
  for (const memories of [one, other])
    expect((await memories.list('ada')).map(({ text }) => text).sort()).toEqual(facts)
})

test('every instance sees each change of the others', async () => {
  const step = fc.tuple(fc.nat(2), fc.constantFrom('add', 'add', 'update', 'delete', 'clear', 'look'), fc.nat(5))
  await fc.assert(
    fc.asyncProperty(fc.array(step, { size: 'medium', maxLength: 40 }), async (steps) => {
      const store = new MemoryStore()
      const instances = [open(store), open(store), open(store)]
      const expected = new Map()
      for (const [index, [who, action, pick]] of steps.entries()) {
        const memories = instances[who]
        const id = [...expected.keys()][pick] ?? 'none'
        const text = `word${index}`
        if (action === 'add') expected.set((await memories.add('ada', [text]))[0].id, text)
        if (action === 'update' && (await memories.update('ada', id, text))) expected.set(id, text)
        if (action === 'delete') expect(await memories.delete('ada', id)).toBe(expected.delete(id))
        if (action === 'clear') await memories.clear('ada').then(() => expected.clear())
        if (action !== 'look') continue
        expect((await memories.list('ada')).map((one) => [one.id, one.text])).toEqual([...expected])
        if (expected.has(id)) expect(await memories.search('ada', expected.get(id))).toMatchObject([{ id }])
      }
    }),
    { seed: 1, numRuns: 60 },
  )
})

test('scopes that look like each other stay apart', async () => {
  const { store } = onDisk()
  const scopes = ['a', 'A', 'a:0a', 'a":0a', '../a', '用户']
  for (const scope of scopes) await open(store).add(scope, [`Of ${scope}`])
  for (const scope of scopes) expect(await textsIn(store, scope)).toEqual([`Of ${scope}`])
})
