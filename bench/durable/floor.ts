// No agent at all: only the four synced appends without which a turn's guarantees cannot hold.
import { openSync, writeSync } from 'node:fs'
import { join } from 'node:path'
import { syncData } from '../../src/stores/file/io.ts'
import { ANSWER, type DurableContender, nextCall, QUESTION, TOOL } from './workload.ts'

/** Returns a function that appends values to a session's file as JSON Lines, and syncs it. Files stay open. */
export function syncedAppender(dir: string): (id: string, values: readonly unknown[]) => Promise<void> {
  const files = new Map<string, number>()
  return (id, values) => {
    const fd = files.get(id) ?? openSync(join(dir, id), 'a')
    files.set(id, fd)
    writeSync(fd, values.map((value) => `${JSON.stringify(value)}\n`).join(''))
    return syncData(fd)
  }
}

export const contender: DurableContender = async (dir) => {
  const appendSynced = syncedAppender(dir)
  return {
    async turn(id) {
      for (const fact of [QUESTION, nextCall(), TOOL.execute(), ANSWER]) await appendSynced(id, [fact])
      return ANSWER
    },
  }
}
