import type { LogEntry } from '../../protocol/entries.js'
import { isRecord } from '../../support/objects.js'

type Test = (value: unknown) => boolean

const text: Test = (value) => typeof value === 'string'
const number: Test = (value) => typeof value === 'number'
const boolean: Test = (value) => typeof value === 'boolean'
const listOf =
  (test: Test): Test =>
  (value) =>
    Array.isArray(value) && value.every(test)
const call: Test = (value) => isRecord(value) && text(value.id) && text(value.name)
const parts = listOf((part) => {
  if (!isRecord(part)) return false
  if (part.type === 'text' || part.type === 'reasoning') return text(part.text)
  return part.type === 'toolCall' ? call(part) : text(part.type)
})
const message: Test = (value) => isRecord(value) && text(value.role) && parts(value.content)
const spend = { usage: isRecord, costUsd: (value: unknown) => number(value ?? 0) }

/** The fields that are required to fold each entry. These rules must accept everything that the loop can write. */
const FIELDS: Record<LogEntry['type'], Record<string, Test>> = {
  seeded: { messages: listOf(message) },
  turnStarted: { runId: text, input: parts },
  resumed: {},
  modelReplied: { content: parts, context: isRecord, ...spend },
  modelFailed: { error: isRecord, ...spend },
  noticed: { text },
  toolStarted: { callId: text, safe: boolean },
  toolFinished: { callId: text, status: text, content: (value) => value === undefined || parts(value) },
  delegated: { callId: text, entry: (value) => entryFault(value) === undefined },
  paused: { pending: (value) => listOf(call)(value ?? []) },
  steered: { input: parts, request: isRecord },
  callOpened: { callId: text, name: text },
  waiting: { callId: text, kind: text },
  noted: { callId: text, key: text },
  deferred: { callId: text, text },
  background: { id: text, name: text, pending: listOf(call) },
  stateSet: { key: text },
  rewound: { effects: listOf((effect) => isRecord(effect) && text(effect.name) && isRecord(effect.outcome)) },
  forked: { entries: number },
  crashed: { count: number },
  decided: { callId: text, approved: boolean },
  compacted: { view: listOf((item) => listOf(number)(item) || message(item)), ...spend },
  checkpoint: { position: number, snapshot: isRecord },
  turnEnded: { stopReason: text, text },
}

function entryFault(value: unknown): string | undefined {
  if (!isRecord(value) || !number(value.at) || !Object.hasOwn(FIELDS, value.type as string)) {
    return 'it is not a log entry'
  }
  const fields = FIELDS[value.type as LogEntry['type']]
  for (const name in fields) {
    if (!fields[name]?.(value[name])) return `the "${name}" of this ${value.type} entry is missing or invalid`
  }
  return undefined
}

/** Valid JSON that is not a log entry. */
export class ShapeError extends Error {}

/**
 * Parses one stored entry, or throws the reason why it is invalid. The reason never quotes the conversation.
 * `complete` returns it with the fields that the store left out.
 */
export function parseEntry(json: string, complete?: (fields: Record<string, unknown>) => unknown): LogEntry {
  let value: unknown
  try {
    value = JSON.parse(json)
  } catch {
    throw new Error('it is not valid JSON')
  }
  if (complete && isRecord(value)) value = complete(value)
  const fault = entryFault(value)
  if (fault) throw new ShapeError(fault)
  return value as LogEntry
}
