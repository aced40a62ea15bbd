import { withBackgroundRuns } from '../../inspect/background.js'
import type { Markup } from '../../inspect/html/markup.js'
import { findings, tag } from '../../inspect/html/rows.js'
import { type Step, stepsOf, toneOf } from '../../inspect/steps.js'
import { resultOf } from '../../log/results.js'
import type { TaskTree } from '../../log/task-tree.js'
import type { RunResult } from '../../protocol/result.js'
import type { SessionState } from '../../protocol/store.js'
import type { Place } from '../place.js'
import type { RememberingLog } from '../session-reader.js'
import type { Workbench } from '../workbench.js'

const TURNS_SHOWN = 10

/** One run, ready to be drawn. */
export interface Turn {
  number: number
  run: RunResult
  steps: Step[]
  findings: Markup[]
  /** It has neither ended nor paused. */
  active: boolean
}

/** A session, and the turns of it that a place shows. */
export interface OpenSession {
  log: RememberingLog
  state: SessionState
  turns: Turn[]
}

const prepared = new WeakMap<TaskTree, { stamp: string; turn: Turn }>()

async function turnOf(
  bench: Workbench,
  place: Place,
  log: RememberingLog,
  tree: TaskTree,
  number: number,
): Promise<Turn> {
  const stamp = JSON.stringify([tree.entries.length, [...log.background.values()].map(({ pending }) => pending.length)])
  const known = prepared.get(tree)
  if (known?.stamp === stamp) return known.turn
  const { active } = tree
  const [run] = (await withBackgroundRuns(bench.agentAt(place), resultOf(tree.root, place.session))) as [RunResult]
  const steps = stepsOf(run)
  for (const step of active ? steps : []) {
    if (step.notes[0] === 'pending' || step.notes[0] === 'aborted') step.notes[0] = 'running'
  }
  const turn = { number, run, steps, active, findings: active ? [] : findings(run) }
  prepared.set(tree, { stamp, turn })
  return turn
}

/** Reads a place's session. With none selected, that is `undefined`. */
export async function openSession(bench: Workbench, place: Place): Promise<OpenSession | undefined> {
  if (place.session === undefined) return undefined
  const { state } = await bench.sessionAt(place).status()
  const log = await bench.logAt(place)
  const end = Math.min(log.runs.length, Number(place.turns) || Infinity)
  const start = Math.max(0, end - TURNS_SHOWN)
  const trees = log.runs.slice(start, end)
  return {
    log,
    state,
    turns: await Promise.all(trees.map((tree, index) => turnOf(bench, place, log, tree, start + index + 1))),
  }
}

/** How a turn stands, in a word. */
export function turnTag({ run, active }: Turn, state: SessionState): Markup {
  if (!active) return tag(run.stopReason, toneOf(run))
  return state === 'interrupted' ? tag(state, 'error') : tag('running', 'ok')
}
