import { roundOf, type ThrownValues, toolCallOf } from '../log/results.js'
import type { TaskTree } from '../log/task-tree.js'
import { CallState, type RunState } from '../log/tasks.js'
import type { TaskEntry } from '../protocol/entries.js'
import type { AgentEvent, EventBody, EventType } from '../protocol/events.js'
import type { TextPart } from '../protocol/messages.js'
import type { Compaction } from '../protocol/result.js'
import { clone } from '../support/objects.js'
import type { TextBuilder } from '../support/text-builder.js'

/** The part of a top-level run's reply that has streamed so far. */
export interface Draft<Text = TextBuilder> {
  /** See `attemptKey`. The draft of a failed attempt stays until the next one begins. */
  attempt: string
  round: number
  model: string
  text: Text
  reasoning: Text
  /** Where each part of the text begins. Commentary and the answer are separate parts. */
  parts: { start: number; commentary?: true }[]
}

/** A draft's text, as the parts of a message. */
export function textPartsOf({ text, parts }: Draft<string | TextBuilder>): TextPart[] {
  return parts.map(({ start, commentary }, index) => ({
    type: 'text',
    text: String(text).slice(start, parts[index + 1]?.start),
    ...(commentary && { commentary }),
  }))
}

/** A draft as plain data. */
export const snapshotOf = (draft: Draft): Draft<string> => ({
  ...draft,
  text: String(draft.text),
  reasoning: String(draft.reasoning),
})

/** Tells one attempt at a model call from all others in its session. */
export function attemptKey({ path, rounds, failedAttempts, pauses }: RunState): string {
  return `${path}.${rounds.length}.${failedAttempts.length}.${pauses.length}`
}

/** The `index` of events that have no log entry. They come after those of the latest entry. */
export const AFTER_ENTRY = 1_000

/** The `index` of `runEnd`. */
export const END_OF_RUN = 999_999_999

/**
 * An event's id says how much of its run a reader has seen: the entries, the events of the last entry, and how many
 * characters of a reply in progress. It is the same in every process.
 */
export function eventId(tree: TaskTree, index: number, draft?: Draft): string {
  const place = `${tree.root.path}.${tree.entries.length}.${index}`
  return draft ? `${place}.${draft.text.length}.${draft.reasoning.length}` : place
}

/** The events of an entry that was just folded. An event with no listener is left as a hole in the array. */
export function eventsOf(
  entry: TaskEntry,
  tree: TaskTree,
  wants: (type: EventType) => boolean,
  thrown?: ThrownValues,
): (EventBody | false)[] {
  const task = tree.task(entry.task) as RunState | CallState
  const run = task instanceof CallState ? task.run : task
  switch (entry.type) {
    case 'turnStarted':
    case 'resumed': {
      const { input, typed, request, origin } = run.start
      const start = { resumed: entry !== run.start, requestId: request?.id, origin }
      return [wants('runStart') && clone<EventBody>({ type: 'runStart', input, typed, ...start })]
    }
    case 'steered':
      return [clone<EventBody>({ type: 'steered', input: entry.input, typed: entry.typed, origin: entry.origin })]
    case 'modelReplied':
      return [wants('modelEnd') && { type: 'modelEnd', round: run.rounds.length, ...roundOf(entry) }]
    case 'turnEnded':
      // A workflow has no model to stream its answer.
      return 'value' in run.start && entry.stopReason === 'completed' && entry.text
        ? [{ type: 'textDelta', text: entry.text }]
        : []
    case 'compacted':
      return [{ type: 'compaction', ...clone(run.compactions.at(-1) as Compaction) }]
    case 'toolStarted':
    case 'toolFinished': {
      const call = tree.callOf(entry)
      const starts = (call.firstStart ?? entry) === entry && wants('toolStart')
      const ends = entry.type === 'toolFinished' && wants('toolEnd')
      const handoff = entry.type === 'toolFinished' ? entry.handoff : undefined
      return [
        starts && aboutCall(call, { type: 'toolStart', call: toolCallOf(call, thrown, true) }),
        ends && aboutCall(call, { type: 'toolEnd', call: toolCallOf(call, thrown) }),
        handoff !== undefined && { type: 'handoff', from: call.agent ?? run.owner.agent, to: handoff },
      ]
    }
    default:
      return []
  }
}

/** Marks an event about a call that another call made. */
export function aboutCall(call: CallState, body: EventBody): EventBody {
  if (call.owner instanceof CallState) Object.assign(body, { parentCallId: outermost(call).id, depth: depthOf(call) })
  return body
}

/** Events that mean the same at any depth, and so reach the parent's listeners as they are. */
const PASSED_UP: ReadonlySet<EventType> = new Set([
  'toolStart',
  'toolProgress',
  'toolRetry',
  'toolEnd',
  'warning',
  'subAgent',
])

/** The type that an event of a sub-agent has for its parent. */
export const liftedType = (type: EventType): EventType => (PASSED_UP.has(type) ? type : 'subAgent')

/** An event of a sub-agent, as the run that holds `call` reports it. */
export function liftEvent(event: AgentEvent, call: CallState): AgentEvent {
  const { id, runId, sessionId, at } = event
  const parentCallId = outermost(call).id
  const depth = (event.depth ?? 0) + depthOf(call) + 1
  return PASSED_UP.has(event.type)
    ? { ...event, parentCallId, depth }
    : { type: 'subAgent', event, id, runId, sessionId, at, parentCallId, depth }
}

const outermost = (call: CallState): CallState => (call.owner instanceof CallState ? outermost(call.owner) : call)
const depthOf = (call: CallState): number => (call.owner instanceof CallState ? depthOf(call.owner) + 1 : 0)
