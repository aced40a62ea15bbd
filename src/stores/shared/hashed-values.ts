import { createHash } from 'node:crypto'
import type { LogEntry } from '../../protocol/entries.js'
import { extractLargeValues, type StoredEntry } from './large-values.js'

/** Entries that are ready to store, and the large values that must be durable no later than they are. */
export interface SplitEntries {
  stored: StoredEntry[]
  /** Each value as JSON text, which is valid UTF-8 and has no NUL, under the SHA-256 of that text in hex. */
  values: Map<string, string>
}

/** Takes the large values out of entries, and names each by its content. */
export function splitLargeValues(entries: readonly LogEntry[]): SplitEntries {
  const values = new Map<string, string>()
  const keep = (text: string): string => {
    const json = JSON.stringify(text)
    const name = createHash('sha256').update(json).digest('hex')
    values.set(name, json)
    return name
  }
  return { stored: entries.map((entry) => extractLargeValues(entry, keep)), values }
}
