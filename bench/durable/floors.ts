// Lower bounds for a durable store. None has a lock, fencing or an index.
import { constants, existsSync, fsyncSync, openSync, readFileSync, write, writeFileSync, writeSync } from 'node:fs'
import { join } from 'node:path'
import { promisify } from 'node:util'
import type { Store } from 'loopwright'
import { syncData } from '../../src/stores/file/io.ts'
import { durableOn } from './loopwright.ts'
import { ANSWER, CONTEXT_FILE, type DurableContender, nextCall, QUESTION, TOOL } from './workload.ts'

/** Resolves once the values are on the disk. It must not block the event loop while it waits. */
type Append = (sessionId: string, values: readonly unknown[]) => Promise<unknown>

const BLOCK_BYTES = 4096
const LOG_BYTES = 4 * 1024 * 1024

const writeAt = promisify(write)
const linesOf = (values: readonly unknown[]): string => values.map((value) => `${JSON.stringify(value)}\n`).join('')

/** The least that `FileStore`'s layout allows: an append to the session's own file, which stays open, and a sync. */
function fileEach(dir: string): Append {
  const files = new Map<string, number>()
  return (id, values) => {
    const fd = files.get(id) ?? openSync(join(dir, id), 'a')
    files.set(id, fd)
    writeSync(fd, linesOf(values))
    return syncData(fd)
  }
}

/**
 * The cheapest durable write that we know: sessions that write together share one write, which bypasses the page cache
 * and overwrites blocks that are already allocated.
 */
function oneLog(dir: string): Append {
  const fd = openSync(join(dir, 'log'), 'w')
  writeFileSync(fd, Buffer.alloc(LOG_BYTES))
  fsyncSync(fd)
  const direct = openSync(join(dir, 'log'), constants.O_WRONLY | constants.O_DSYNC | constants.O_DIRECT)
  // Direct writes need aligned memory, which a plain Buffer is not.
  const aligned = Buffer.from(new WebAssembly.Memory({ initial: LOG_BYTES / 65_536 }).buffer)
  let [waiting, offset] = ['', 0]
  let last: Promise<unknown> = Promise.resolve()
  const writeWaiting = (): Promise<unknown> => {
    const length = Math.ceil(aligned.write(waiting) / BLOCK_BYTES) * BLOCK_BYTES
    const start = offset + length > LOG_BYTES ? 0 : offset
    waiting = ''
    offset = start + length
    return writeAt(direct, aligned, 0, length, start)
  }
  return (_, values) => {
    if (!waiting) last = last.then(writeWaiting)
    waiting += linesOf(values)
    return last
  }
}

/** No agent at all: only the four facts that a turn makes durable, one after another. */
const syncsAlone =
  (appender: (dir: string) => Append): DurableContender =>
  async (dir) => {
    const append = appender(dir)
    return {
      async turn(id) {
        for (const fact of [QUESTION, nextCall(), TOOL.execute(), ANSWER]) await append(id, [fact])
        return ANSWER
      },
    }
  }

/**
 * The loop, on a store that writes, and reads nothing but the context file if there is one. It relies on the loop's cache
 * of the sessions that it has used.
 */
const withLoop =
  (appender: (dir: string) => Append): DurableContender =>
  async (dir) => {
    const append = appender(dir)
    const unused = (): Promise<never> => Promise.reject(new Error('This store only writes.'))
    const contextPath = join(dir, CONTEXT_FILE)
    const context = existsSync(contextPath) ? JSON.parse(readFileSync(contextPath, 'utf8')) : []
    const store: Store = {
      async open(id, { after } = {}) {
        let position = after ?? { logId: id, entries: context.length, bytes: context[0]?.snapshot.bytes ?? 0 }
        return {
          entries: after ? [] : context,
          continues: after !== undefined,
          position,
          async append(entries) {
            await append(id, entries)
            position = { ...position, entries: position.entries + entries.length }
            return position
          },
          delete: unused,
          release: async () => {},
        }
      },
      read: unused,
      list: unused,
    }
    return durableOn(store)
  }

export const FLOORS = {
  loop: withLoop(() => async () => {}),
  oneLog: syncsAlone(oneLog),
  loopAndOneLog: withLoop(oneLog),
  fileEach: syncsAlone(fileEach),
  loopAndFileEach: withLoop(fileEach),
}
