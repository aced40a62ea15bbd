// Some sessions make sense only with another: those of background sub-agents with their conversation, and the segments
// of a memory scope with that scope's own session. Mixed with the parts of a different history, they would lose data.
import { isBackground, isSharedData, parentOf } from '../runtime/internal-ids.js'
import { type CopyOutcome, type CopyPlan, copySession, differs, holding, remove } from './copy-session.js'

const MEMORY_SEGMENT = /^(loopwright:memory:"(?:[^"\\]|\\.)*").+$/s

/** The session that this one is a part of, if any. */
export const ownerOf = (id: string): string | undefined =>
  isBackground(id) ? parentOf(id) : MEMORY_SEGMENT.exec(id)?.[1]

function partsByOwner(ids: string[]): Map<string, string[]> {
  const parts = new Map<string, string[]>()
  for (const id of ids) {
    const owner = ownerOf(id)
    if (owner !== undefined && !parts.get(owner)?.push(id)) parts.set(owner, [id])
  }
  return parts
}

/** The destination's history of an owner: `behind` is the source's or its start, and `removed` was a different one. */
type Standing = 'behind' | 'ahead' | 'different' | 'removed'

/** Copies sessions so that an owner and its parts come from one history. Copy the parts first. */
export class Copier {
  readonly #plan: CopyPlan & { arrived: Set<string> }
  readonly #ids: Set<string>
  readonly #inSource: Map<string, string[]>
  readonly #inDestination: Map<string, string[]>
  readonly #standings = new Map<string, Promise<Standing>>()

  /** `ids` are the sessions to copy. `existing` are the destination's, which only `overwrite` needs. */
  constructor(options: Omit<CopyPlan, 'arrived'>, ids: string[], existing: string[]) {
    this.#plan = { ...options, arrived: new Set() }
    this.#ids = new Set(ids)
    this.#inSource = partsByOwner(ids)
    this.#inDestination = partsByOwner(existing)
  }

  /** Writing waits for `turn`. */
  async copy(id: string, turn: Promise<unknown>): Promise<CopyOutcome> {
    const outcome = await this.#outcomeOf(id, turn)
    if (outcome !== 'conflict') this.#plan.arrived.add(id)
    return outcome
  }

  async #outcomeOf(id: string, turn: Promise<unknown>): Promise<CopyOutcome> {
    const owner = ownerOf(id) ?? id
    const hasParts = this.#inSource.has(owner) || this.#inDestination.has(owner)
    if (hasParts && !this.#standings.has(owner)) this.#standings.set(owner, this.#prepare(owner))
    const standing = await this.#standings.get(owner)
    if (standing === 'different') return 'conflict'
    if (isSharedData(id)) {
      // Segments are rewritten, so a later one does not start with the earlier one.
      if (standing === 'ahead') return 'unchanged'
      if (this.#inSource.get(id)?.some((part) => !this.#plan.arrived.has(part))) {
        throw new Error('Some of its memories were not copied. Fix those sessions, then copy again.')
      }
    }
    const outcome = await copySession(this.#plan, id, turn)
    return standing === 'removed' && id === owner && outcome === 'copied' ? 'replaced' : outcome
  }

  async #prepare(owner: string): Promise<Standing> {
    const { source, destination, overwrite, waitMs } = this.#plan
    const existing = await destination.read(owner).catch((error) => {
      if (error?.code !== 'store_corrupt' || !overwrite) throw error
    })
    if (existing?.entries.length === 0) return 'behind'
    return holding(source, owner, waitMs, async ({ entries }) => {
      if (existing && !differs(existing.entries, entries)) {
        return existing.entries.length > entries.length ? 'ahead' : 'behind'
      }
      if (!overwrite || !this.#ids.has(owner)) return 'different'
      // The owner goes last, so that a copy that is killed here finds the difference again.
      await remove(this.#plan, owner, async () => {
        for (const part of this.#inDestination.get(owner) ?? []) await remove(this.#plan, part)
      })
      return 'removed'
    })
  }
}
