import type { PastEffect, TaskEntry } from '../protocol/entries.js'

const MAX_STANDING_EFFECTS = 50

/** The side effects of the branches that a rewind or a fork has left. It is immutable. */
export interface Abandoned {
  /** All that the model must know of. */
  standing: PastEffect[]
  /** Whether the model has been told of them. */
  told: boolean
  /** Those whose outcome a repeat still gets without running, in order. */
  replayable: PastEffect[]
}

export const NOTHING_ABANDONED: Abandoned = { standing: [], told: true, replayable: [] }

/** Adds the side effects of a branch that has just been left. */
export function afterLeaving({ standing, replayable }: Omit<Abandoned, 'told'>, effects: PastEffect[]): Abandoned {
  const all = [...standing, ...effects.filter(({ outcome }) => outcome.replayOf === undefined)]
  return { standing: all.slice(-MAX_STANDING_EFFECTS), told: all.length === 0, replayable: [...effects, ...replayable] }
}

/** Follows an entry of the new branch. A repeated side effect is used up, and the first different one ends the replay. */
export function afterEntry(abandoned: Abandoned, entry: TaskEntry): Abandoned {
  const { replayable } = abandoned
  if (entry.type === 'noticed' && entry.reason === 'side_effects') return { ...abandoned, told: true }
  if (!replayable.length) return abandoned
  if (entry.type === 'toolStarted' && entry.effect && !entry.resumable) return { ...abandoned, replayable: [] }
  if (entry.type !== 'toolFinished' || entry.replayOf === undefined) return abandoned
  const used = replayable.findIndex(({ effect }) => effect === entry.replayOf)
  return { ...abandoned, replayable: replayable.filter((_, index) => index !== used) }
}
