// The loop with no disk, which shows how much of a durable turn's cost is not the store's.
import { MemoryStore } from 'loopwright'
import { durableOn } from './loopwright.ts'
import type { DurableContender } from './workload.ts'

export const contender: DurableContender = async () => durableOn(new MemoryStore())
