// The commonest entries have a short form. The conversation keeps its field names, and the times, ids and counts move to
// a row, `$`, which leaves out what earlier lines of the turn have said. docs/log-format.md lists these rules, which are
// part of the stored format.
import type { LogEntry } from '../../protocol/entries.js'
import type { AssistantPart } from '../../protocol/messages.js'
import type { SessionSummary } from '../../protocol/store.js'
import { type Column, type Fields, nested, number, plain, sizeOf, trimZeros, unpackRow } from './columns.js'

/** What the short lines of one turn have said so far. It is never changed, so positions can share it. */
export interface Turn {
  /** How many there were. Each row starts with this count, so that a lost line cannot change what the others mean. */
  readonly lines: number
  /** The time of the first. */
  readonly at: number
  readonly task?: string
  readonly model?: string
  readonly budgetTokens: number
  /** The call that was last named, or the first call of a reply since. */
  readonly callId?: string
  /** Whether the call that started last has an `effect`. */
  readonly sideEffect?: true
  /** The text that ends the last line, if that is a reply. */
  readonly text?: string
}

const NEW_TURN: Turn = { lines: 0, at: 0, budgetTokens: 0 }

const at = number<Turn>('at', (turn) => turn.at)
const task = plain<Turn>('task', (turn) => turn.task)
/**
 * If the lines from within one turn to the same place in a later one are lost, the counts still fit. A turn's end
 * therefore names its task even when that is the usual one, and the log then ends a run that it never started.
 */
const namedTask: Column<Turn> = { ...task, pack: (value) => value }
const callId = plain<Turn>('callId', (turn) => turn.callId)
const durationMs = number<Turn>('durationMs')
const attempts = number<Turn>('attempts', () => 1)
const startedAt = number<Turn>('startedAt', (_, entry) => Number(entry.at) - Number(entry.durationMs))
const counts = (...names: string[]): Column<Turn>[] => names.map((name) => number(name))

/** The columns that are most often 0 come last. */
const COLUMNS = new Map<unknown, Column<Turn>[]>([
  ['turnStarted', [at, task, plain('runId'), plain('identity'), plain('agent')]],
  [
    'modelReplied',
    [
      at,
      durationMs,
      number('firstTokenMs'),
      nested('context', [
        ...counts('estimatedTokens', 'messages'),
        number('budgetTokens', (turn) => turn.budgetTokens),
        number('omittedMessages'),
      ]),
      nested('usage', counts('inputTokens', 'outputTokens', 'cacheReadTokens', 'cacheWriteTokens', 'reasoningTokens')),
      nested('unreported', [
        number('tokens', (_, entry) => Number((entry.context as Fields | undefined)?.estimatedTokens)),
        number('costUsd'),
      ]),
      plain('finishReason', () => 'complete'),
      plain('model', (turn) => turn.model),
      nested('fingerprints', [plain('prompt'), plain('tools')]),
      task,
      plain('ending', () => 'complete'),
      attempts,
      startedAt,
    ],
  ],
  ['toolStarted', [at, plain('effect'), plain('safe', () => false), callId, task]],
  [
    'toolFinished',
    [
      at,
      durationMs,
      number('queuedMs'),
      callId,
      plain('sideEffect', (turn) => turn.sideEffect),
      task,
      plain('status', () => 'ok'),
      attempts,
      startedAt,
    ],
  ],
  ['turnEnded', [at, plain('stopReason', () => 'completed'), namedTask]],
])

/** A list that holds only a plain text is stored as that text, and a plain tool call as `[id, name, input]`. */
function shortenParts(parts: unknown): unknown {
  if (!Array.isArray(parts)) return parts
  if (parts.length === 1 && parts[0].type === 'text' && sizeOf(parts[0]) === 2) return parts[0].text
  return parts.map((part) =>
    part.type === 'toolCall' && part.input !== undefined && sizeOf(part) === 4
      ? [part.id, part.name, part.input]
      : part,
  )
}

function expandParts(stored: unknown): unknown {
  if (typeof stored === 'string') return [{ type: 'text', text: stored }]
  if (!Array.isArray(stored)) return stored
  return stored.map((part) =>
    Array.isArray(part) && part.length === 3 ? { type: 'toolCall', id: part[0], name: part[1], input: part[2] } : part,
  )
}

const isOfWholeTurn = (entry: LogEntry, type: 'turnStarted' | 'turnEnded'): boolean =>
  entry.type === type && !entry.task?.includes('/')

/** The short line for an entry, or `undefined` if it has none. Entries of version 1, which lack `task`, never do. */
export function shorten(entry: LogEntry, earlier: Turn | undefined): Fields | undefined {
  const fields = entry as unknown as Fields
  const columns = COLUMNS.get(entry.type)
  if (!columns || typeof fields.task !== 'string') return undefined
  const turn = earlier && !isOfWholeTurn(entry, 'turnStarted') ? earlier : NEW_TURN
  const line = { ...fields }
  const row: unknown[] = [turn.lines]
  for (const column of columns) {
    const cell = column.pack(fields[column.name], turn, fields)
    if (cell !== null && fields[column.name] !== undefined) line[column.name] = undefined
    row.push(cell)
  }
  if (entry.type === 'turnStarted') line.input = shortenParts(entry.input)
  else if (entry.type === 'modelReplied') line.content = shortenParts(entry.content)
  else if (entry.type === 'turnEnded' && entry.text === turn.text) line.text = undefined
  line.$ = trimZeros(row, 1)
  return line
}

/** Turns the named fields of a short line into its entry, in place. Throws the reason if the line is damaged. */
export function expand(entry: Fields, row: unknown, earlier: Turn | undefined): Fields {
  const columns = COLUMNS.get(entry.type)
  if (!columns || !Array.isArray(row)) throw new Error('its "$" is invalid')
  const turn = earlier && row[0] !== 0 ? earlier : NEW_TURN
  if (row[0] !== turn.lines) {
    throw new Error(
      `an earlier line of its turn is missing, repeated or out of order, or its "$" should start with ${turn.lines}`,
    )
  }
  unpackRow(row, 1, columns, entry, turn, entry)
  if (entry.type === 'turnStarted') entry.input = expandParts(entry.input)
  else if (entry.type === 'modelReplied') entry.content = expandParts(entry.content)
  else if (entry.type === 'turnEnded' && entry.text === undefined) entry.text = turn.text
  return entry
}

const isCall = (part: AssistantPart) => part.type === 'toolCall'

/** What the lines after an entry may rely on. `short` is its short line, and its large values are still references. */
export function turnAfter(entry: LogEntry, short: Fields | undefined, earlier: Turn | undefined): Turn | undefined {
  if (entry.type === 'checkpoint') return undefined
  if (!short) return earlier
  if (isOfWholeTurn(entry, 'turnEnded')) return undefined
  const turn = earlier && (short.$ as unknown[])[0] !== 0 ? earlier : NEW_TURN
  let { model, budgetTokens, callId, sideEffect } = turn
  let text: string | undefined
  if (entry.type === 'modelReplied') {
    const last = entry.content.at(-1)
    if (last?.type === 'text') text = last.text
    model = entry.model
    budgetTokens = entry.context.budgetTokens
    callId = entry.content.find(isCall)?.id
  } else if (entry.type === 'toolStarted' || entry.type === 'toolFinished') callId = entry.callId
  if (entry.type === 'toolStarted') sideEffect = entry.effect === undefined ? undefined : true
  const { task } = entry as { task?: string }
  const at = turn.lines === 0 ? entry.at : turn.at
  return { lines: turn.lines + 1, at, task, model, budgetTokens, callId, sideEffect, text }
}

/** The state that a short line puts its session in, unless its `$store` says otherwise. */
export function impliedState(short: Fields | undefined): SessionSummary['state'] | undefined {
  if (short?.type === 'turnStarted') return 'running'
  return short?.type === 'turnEnded' ? 'idle' : undefined
}
