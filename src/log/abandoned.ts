import type { PastEffect, Rewound, TaskEntry } from '../protocol/entries.js'
import { memoize } from '../support/memo.js'
import type { TaskTree } from './task-tree.js'
import { type CallState, callsAbove, childCallId, effectKey, type RunState } from './tasks.js'

const MAX_STANDING_EFFECTS = 50

/** The side effects of the branches that a rewind or a fork has left. It is immutable. */
export interface Abandoned {
  /** All that the model must know of. */
  standing: PastEffect[]
  /** Whether the model has been told of them. */
  told: boolean
  /** Those whose outcome a repeat still gets without running, in order. */
  replayable: PastEffect[]
  /**
   * The top-level run whose different side effect has ended the replay, the background tasks that it did not repeat, and the
   * tools with which it has replaced some. If the first turn is cut short, the next run takes over the rest.
   */
  divergence?: { task: string; starts: PastEffect[]; replaced?: string[] }
  /** The first top-level run that a caller has started since. If it fails or is aborted, the next takes its place. */
  firstTurn?: { task: string; wasCutShort: boolean }
  /** See `Rewound.failed`. */
  failed?: string[]
  /** The top-level run that has retried one of the `failed` calls. The replay ends when that run completes. */
  retriedIn?: string
  /** What was still replayable when that run completed. Leaving that run restores these, and any new side effect drops them. */
  suspended?: PastEffect[]
}

const keyOf = ({ part }: CallState): string => effectKey(part.name, part.input)
const workflowKeyOf = memoize(({ start }: RunState): string => effectKey('', start.value))

/** The value of `PastEffect.group` for a call: the top-level reply that it came from. */
export const groupOf = ({ root }: TaskTree, call: CallState): string =>
  `${root.start.runId} ${(callsAbove(call).at(-1) ?? call).round}`

/** The value of `PastEffect.step`. A call of a tool has none, since it is recorded under the tool's name. */
export function stepOf({ root }: TaskTree, call: CallState): string | undefined {
  const { owner, id, part, round } = call
  if (round || id !== childCallId(owner, part.name)) return undefined
  return effectKey(part.name, ['value' in root.start && workflowKeyOf(root), ...callsAbove(call).map(keyOf)])
}

/** Whether a workflow failed after some of its steps had run in parallel. Its other branches may have been cut short. */
function failedInParallel({ root }: TaskTree): boolean {
  if (!('value' in root.start) || root.end?.stopReason !== 'failed') return false
  const steps = [...root.calls.values()]
  return steps.some(({ finishedAt }, index) => finishedAt > (steps[index + 1]?.openedAt ?? Infinity))
}

/** The value of `Rewound.failed` for these runs. */
export function failedIn(runs: readonly TaskTree[]): string[] {
  const calls = runs.flatMap(({ root }) => [...root.calls.values()].flatMap((call) => call.withDescendants()))
  const failed = calls.filter(({ acted, finished }) => !acted && finished?.status !== 'ok')
  const workflows = runs.filter(failedInParallel)
  return [...new Set([...failed.map(keyOf), ...workflows.map(({ root }) => workflowKeyOf(root))])]
}

/** Whether this call, or one that it is inside of, had failed on a branch that was left. */
export const hadFailed = ({ failed }: Abandoned, call: CallState): boolean =>
  !!failed?.length && [call, ...callsAbove(call)].some((one) => failed.includes(keyOf(one)))

/** Whether a side effect that is not a repeat does what the branch that was left had tried to do, so that it is no change. */
function isRetry(abandoned: Abandoned, tree: TaskTree, call: CallState): boolean {
  const step = stepOf(tree, call)
  if (!step) return hadFailed(abandoned, call)
  if (abandoned.replayable.some((past) => past.step === step && !past.caught)) return false
  const { root } = tree
  return hadFailed(abandoned, call) || ('value' in root.start && !!abandoned.failed?.includes(workflowKeyOf(root)))
}

export const NOTHING_ABANDONED: Abandoned = { standing: [], told: true, replayable: [] }

/** What is still replayable of earlier branches once the run with the task `first`, and all later ones, are left. */
export const replayableWithout = ({ replayable, retriedIn, suspended }: Abandoned, first?: string): PastEffect[] =>
  suspended && Number(first) <= Number(retriedIn) ? suspended : replayable

/** Moves the effects of each group to the first of them. */
function inGroups(effects: PastEffect[]): PastEffect[] {
  const starts = new Map(effects.map(({ group }, index) => [group, index] as const).reverse())
  return effects.toSorted((one, other) => (starts.get(one.group) ?? 0) - (starts.get(other.group) ?? 0))
}

/** Whether a call of this group would still repeat the effect in its order. */
export const isInOrder = (past: PastEffect, group: string): boolean => !past.skipped || past.group === group

/** Adds the side effects of a branch that has just been left. */
export function afterLeaving(abandoned: Abandoned, { before, effects, failed = [], earlier }: Rewound): Abandoned {
  const { standing, failed: failedEarlier = [] } = earlier ?? abandoned
  const leftOver = earlier?.replayable ?? replayableWithout(abandoned, before)
  const { task, starts = [] } = abandoned.divergence ?? {}
  // A run that is left may have been stopped before it had started the tasks that replace those.
  const isReplaced = ({ name }: PastEffect): boolean => effects.some((past) => past.started && past.name === name)
  const unreplaced = Number(before) <= Number(task) ? starts.filter((start) => !isReplaced(start)) : []
  const leftGroups = new Set(effects.map(({ group }) => group))
  const carried = leftOver.map((past) =>
    leftGroups.has(past.group) ? { ...past, skipped: false, carried: true } : past,
  )
  const replayable = inGroups([...effects, ...unreplaced, ...carried])
  const suspended = replayable.length ? undefined : abandoned.suspended
  const all = [...standing, ...effects.filter(({ outcome, caught }) => outcome.replayOf === undefined && !caught)]
  return {
    standing: all.slice(-MAX_STANDING_EFFECTS).map(({ state, answers, rank, step, ...told }) => told),
    told: all.length === 0,
    replayable,
    failed: [...new Set([...failed, ...(leftOver.length || suspended ? failedEarlier : [])])],
    ...(suspended && { suspended, retriedIn: abandoned.retriedIn }),
  }
}

/** Keeps `firstTurn` and `divergence` up to date. */
function followFirstTurn(abandoned: Abandoned, entry: TaskEntry, tree: TaskTree): Abandoned {
  const { firstTurn, divergence } = abandoned
  const { task } = entry
  if (entry === tree.root.start && (firstTurn?.wasCutShort ?? true)) {
    const starts = divergence?.starts.filter(({ name }) => !divergence.replaced?.includes(name))
    return {
      ...abandoned,
      firstTurn: entry.origin ? firstTurn : { task, wasCutShort: false },
      divergence: starts && { task, starts },
    }
  }
  if (entry === tree.root.end && task === firstTurn?.task) {
    const wasCutShort = entry.stopReason === 'failed' || entry.stopReason === 'aborted'
    return { ...abandoned, firstTurn: { task, wasCutShort } }
  }
  if (entry.type !== 'toolFinished' || entry.status !== 'ok' || task !== divergence?.task) return abandoned
  const replaced = new Set(divergence.replaced).add(tree.callOf(entry).part.name)
  return { ...abandoned, divergence: { ...divergence, replaced: [...replaced] } }
}

/**
 * Follows an entry of the new branch. A repeated side effect is used up, and the first different one ends the replay.
 * A call that the old branch had tried too is not a different one.
 */
export function afterEntry(
  abandoned: Abandoned,
  entry: TaskEntry,
  tree: TaskTree,
  trees: ReadonlyMap<string, TaskTree>,
): Abandoned {
  const { replayable, retriedIn, divergence } = abandoned
  if (entry.type === 'noticed' && entry.reason === 'side_effects') return { ...abandoned, told: true }
  if (replayable.length || divergence?.starts.length) abandoned = followFirstTurn(abandoned, entry, tree)
  const startsEffect = entry.type === 'toolStarted' && entry.effect && !entry.resumable
  if (!replayable.length)
    return startsEffect && abandoned.suspended ? { ...abandoned, suspended: undefined } : abandoned
  if (startsEffect) {
    const task = tree.root.path
    if (isRetry(abandoned, tree, tree.callOf(entry))) return { ...abandoned, retriedIn: task }
    return { ...abandoned, replayable: [], divergence: { task, starts: replayable.filter(({ started }) => started) } }
  }
  const hasCompleted = tree.root.end === entry && entry.stopReason === 'completed'
  if (hasCompleted && retriedIn && !trees.get(retriedIn)?.root.openCalls.length)
    return { ...abandoned, replayable: [], suspended: replayable }
  if (entry.type !== 'toolFinished' || entry.replayOf === undefined) return abandoned
  return { ...abandoned, replayable: afterRepeat(abandoned, tree, tree.callOf(entry), entry.replayOf) }
}

/** What is still replayable once a call has got the recorded outcome of `effect`. */
function afterRepeat(abandoned: Abandoned, tree: TaskTree, call: CallState, effect: string): PastEffect[] {
  const { replayable } = abandoned
  const own = groupOf(tree, call)
  const used = replayable.findIndex((past) => past.effect === effect && isInOrder(past, own))
  if (used < 0) return replayable
  const { group, carried } = replayable[used] as PastEffect
  const isNext = group === replayable.find(({ skipped }) => !skipped)?.group
  // A call that failed at this point may have succeeded at a later one, so it says nothing about those between.
  if (own === group || (!isNext && hadFailed(abandoned, call))) return without(replayable, used)
  // Those that it leaves behind take this call's group. If this branch is left too, the next can replay them here.
  const moved = replayable.map((past, index) => {
    if (past.group === group) return { ...past, group: own }
    return index < used && !past.skipped ? { ...past, group: own, skipped: !carried } : past
  })
  return without(moved, used)
}

/** A step that is answered from its record does not start the calls inside it, so those are used up with it. */
function without(replayable: PastEffect[], index: number): PastEffect[] {
  const { caught, group } = replayable[index] as PastEffect
  const rest = replayable.toSpliced(index, 1)
  for (const inner of caught ?? []) {
    const found = rest.findIndex((other) => other.effect === inner && other.group === group)
    if (found >= 0) rest.splice(found, 1)
  }
  return rest
}
