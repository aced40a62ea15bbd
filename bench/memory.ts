// What recall costs as one scope's memories grow. Run it with `npm run bench -- memory`.
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { FileStore } from 'loopwright/file'
import { memory } from 'loopwright/memory'
import { figure, median, printTable } from './harness/figures.ts'

const VOCABULARY = 20_000
const DIMENSIONS = 384
const QUERIES = 100

let seed = 1
const random = (): number => {
  seed = (seed * 48_271) % 2_147_483_647
  return seed / 2_147_483_647
}

/** Word frequencies follow Zipf's law, so most queries have a word that is in a large share of the memories. */
const words = (count: number): string =>
  Array.from({ length: count }, () => `w${Math.floor(VOCABULARY ** random())}`).join(' ')

const wordVectors = Array.from({ length: VOCABULARY }, () =>
  Float32Array.from({ length: DIMENSIONS }, () => random() - 0.5),
)

/** The sum of a random vector for each word: it has the size of a real embedding, and takes almost no time. */
const embed = (texts: string[]): Float32Array[] =>
  texts.map((text) => {
    const sum = new Float32Array(DIMENSIONS)
    for (const word of text.split(' ')) {
      const vector = wordVectors[Number(word.slice(1))] as Float32Array
      for (let at = 0; at < DIMENSIONS; at++) sum[at] = (sum[at] as number) + (vector[at] as number)
    }
    return sum
  })

async function cpuMs(work: () => Promise<unknown>): Promise<number> {
  const before = process.cpuUsage()
  await work()
  const { user, system } = process.cpuUsage(before)
  return (user + system) / 1000
}

async function medianOf(count: number, work: (index: number) => Promise<unknown>): Promise<number> {
  const times: number[] = []
  for (let index = 0; index < count; index++) times.push(await cpuMs(() => work(index)))
  return median(times)
}

const rows: string[][] = []
for (const size of [1_000, 100_000]) {
  for (const byMeaning of [false, true]) {
    const dir = mkdtempSync(join(tmpdir(), 'loopwright-bench-'))
    const open = () =>
      memory({ scope: () => 'user', store: new FileStore({ dir }), embed: byMeaning ? embed : undefined })
    const saved = await open().add(
      'user',
      Array.from({ length: size }, () => words(12)),
    )
    const memories = open()
    const times = [
      await cpuMs(() => memories.search('user', words(5))),
      await medianOf(QUERIES, () => memories.search('user', words(5))),
      await medianOf(10, () => memories.add('user', [words(12)])),
      await medianOf(10, (index) => memories.delete('user', saved[index]?.id as string)),
    ]
    rows.push([`${figure(size)}, by ${byMeaning ? 'words and meaning' : 'words'}`, ...times.map(figure)])
    rmSync(dir, { recursive: true })
  }
}
printTable(['Memories in the scope', 'First recall in a process, CPU ms', 'Recall', 'Remember', 'Forget'], rows)
