// No agent at all: only the four synced appends without which a turn's guarantees cannot hold.
import { fdatasync, openSync, writeSync } from 'node:fs'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { ANSWER, type DurableContender, nextCall, QUESTION, TOOL } from './workload.ts'

const sync = promisify(fdatasync)

export const contender: DurableContender = async (dir) => {
  const files = new Map<string, number>()
  return {
    async turn(id) {
      const fd = files.get(id) ?? openSync(join(dir, id), 'a')
      files.set(id, fd)
      for (const fact of [QUESTION, nextCall(), TOOL.execute(), ANSWER]) {
        writeSync(fd, `${JSON.stringify(fact)}\n`)
        await sync(fd)
      }
      return ANSWER
    },
  }
}
