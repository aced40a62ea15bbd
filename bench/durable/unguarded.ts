// The floor for a durable store: the loop on a MemoryStore, with each batch of entries also appended to an open file
// and synced. It has no lock, fencing or index on disk, and reads nothing back.
import { type Lease, MemoryStore, type OpenOptions } from 'loopwright'
import { syncedAppender } from './floor.ts'
import { durableOn } from './loopwright.ts'
import type { DurableContender } from './workload.ts'

export const contender: DurableContender = async (dir) => {
  const appendSynced = syncedAppender(dir)
  class UnguardedStore extends MemoryStore {
    override async open(id: string, options?: OpenOptions): Promise<Lease> {
      const lease = await super.open(id, options)
      const append = lease.append.bind(lease)
      lease.append = async (entries, summary) => {
        await appendSynced(id, entries)
        return append(entries, summary)
      }
      return lease
    }
  }
  return durableOn(new UnguardedStore())
}
