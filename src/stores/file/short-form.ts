// A line leaves out what is usual or follows from its other fields. docs/log-format.md lists these rules, which are part
// of the stored format. They apply only to entries with a `task`, so never to those of version 1.
import type { LogEntry } from '../../protocol/entries.js'
import { isRecord } from '../../support/objects.js'

type Fields = Record<string, unknown>

/** How one field is stored. Either method may be passed `undefined`, and `shorten` returns it to leave the field out. */
interface Rule {
  shorten(value: unknown, entry: Fields, previous: LogEntry | undefined): unknown
  expand(stored: unknown, entry: Fields, previous: LogEntry | undefined): unknown
}

/** The field is left out if it has this value. */
const usually = (implied: (entry: Fields, previous: LogEntry | undefined) => unknown): Rule => ({
  shorten: (value, entry, previous) => (value === implied(entry, previous) ? undefined : value),
  expand: (stored, entry, previous) => (stored === undefined ? implied(entry, previous) : stored),
})

/** The field is an object, in which these counts are left out if they are 0. So is the field, if nothing else remains. */
const withoutZeros = (zeros: Fields): Rule => ({
  shorten(value) {
    let kept: Fields | undefined
    for (const name in value as Fields) {
      const count = (value as Fields)[name]
      if (count === zeros[name]) continue
      kept ??= {}
      kept[name] = count
    }
    return kept
  },
  expand: (stored = {}) => (isRecord(stored) ? { ...zeros, ...stored } : stored),
})

/** A list that holds only a plain text is stored as that text. */
const parts: Rule = {
  shorten(value) {
    const part = Array.isArray(value) && value.length === 1 ? value[0] : undefined
    return part?.type === 'text' && Object.keys(part).length === 2 ? part.text : value
  },
  expand: (stored) => (typeof stored === 'string' ? [{ type: 'text', text: stored }] : stored),
}

function lastTextOf(entry: LogEntry | undefined): string | undefined {
  const part = entry?.type === 'modelReplied' ? entry.content.at(-1) : undefined
  return part?.type === 'text' ? part.text : undefined
}

const attempt = {
  attempts: usually(() => 1),
  durationMs: usually(() => 0),
  startedAt: usually(({ at, durationMs }) => Number(at) - Number(durationMs)),
}

/** A rule may read the fields that are listed before it. */
const RULES = new Map<unknown, Record<string, Rule>>([
  ['turnStarted', { input: parts }],
  [
    'modelReplied',
    {
      ...attempt,
      content: parts,
      ending: usually(() => 'complete'),
      finishReason: usually(({ ending }) => ending),
      usage: withoutZeros({
        inputTokens: 0,
        outputTokens: 0,
        cacheReadTokens: 0,
        cacheWriteTokens: 0,
        reasoningTokens: 0,
      }),
      context: withoutZeros({ omittedMessages: 0 }),
    },
  ],
  ['toolStarted', { safe: usually(() => false) }],
  ['toolFinished', { ...attempt, queuedMs: usually(() => 0) }],
  ['turnEnded', { text: usually((_, previous) => lastTextOf(previous)) }],
])

/** The paths in `$large` lead through the full form, so such an entry keeps it. */
const rulesFor = (entry: Fields): Record<string, Rule> | undefined =>
  entry.task === undefined || entry.$large ? undefined : RULES.get(entry.type)

/** What to write for an entry. `previous` is the entry before it, if both are written together. */
export function shorten(entry: LogEntry, previous: LogEntry | undefined): object {
  const fields = entry as unknown as Fields
  const rules = rulesFor(fields)
  if (!rules) return entry
  const short = { ...fields }
  for (const name in rules) short[name] = rules[name]?.shorten(fields[name], fields, previous)
  return short
}

/** Completes a parsed line in place. `previous` is the entry before it, if that was read. */
export function expand(line: Fields, previous: LogEntry | undefined): void {
  const rules = rulesFor(line)
  for (const name in rules) line[name] = rules[name]?.expand(line[name], line, previous)
}
