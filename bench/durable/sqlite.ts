import { join } from 'node:path'
import { SqliteStore } from 'loopwright/sqlite'
import { durableOn } from './loopwright.ts'
import type { DurableContender } from './workload.ts'

export const contender: DurableContender = async (dir) => {
  const store = new SqliteStore({ path: join(dir, 'sessions.db') })
  return { ...durableOn(store), close: () => store.close() }
}
