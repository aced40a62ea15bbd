import type { LogEntry } from '../../protocol/entries.js'

/** A string of at least this many characters is stored apart from its entry. */
const LARGE_VALUE_CHARS = 32 * 1024

type Path = (string | number)[]
type Container = Record<string | number, unknown>

/**
 * An entry as it is stored. Each large string is replaced by its name, and `$large` lists the paths to those names.
 * Since the list is outside the user's data, no data can be mistaken for a reference and nothing needs escaping.
 */
export type StoredEntry = LogEntry & { $large?: Path[] }

/**
 * Replaces each large string in an entry with the name that `keep` returns for it. `keep` must return the same name for
 * the same text. The entry is not changed, and is returned itself if it has no large string.
 */
export function extractLargeValues(entry: LogEntry, keep: (text: string) => string): StoredEntry {
  const paths: Path[] = []
  const path: Path = []
  const visit = (value: unknown): unknown => {
    if (typeof value === 'string' && value.length >= LARGE_VALUE_CHARS) {
      paths.push([...path])
      return keep(value)
    }
    if (typeof value !== 'object' || value === null) return value
    let copy: Container | undefined
    for (const key of Array.isArray(value) ? value.keys() : Object.keys(value)) {
      const field = (value as Container)[key]
      path.push(key)
      const stored = visit(field)
      path.pop()
      if (Object.is(stored, field)) continue
      copy ??= (Array.isArray(value) ? [...value] : { ...value }) as Container
      copy[key] = stored
    }
    return copy ?? value
  }
  const stored = visit(entry) as StoredEntry
  if (paths.length > 0) stored.$large = paths
  return stored
}

/** The names of the large values that parsed entries refer to. Throws if a reference is damaged. */
export function largeValueNames(entries: readonly StoredEntry[]): Set<string> {
  const names = new Set<string>()
  for (const entry of entries) for (const path of entry.$large ?? []) names.add(locate(entry, path).name)
  return names
}

/** Puts the large values back into a freshly parsed entry, in place. Throws if `textOf` does not have one. */
export function restoreLargeValues(entry: StoredEntry, textOf: (name: string) => string | undefined): LogEntry {
  if (!entry.$large) return entry
  for (const path of entry.$large) {
    const { parent, key, name } = locate(entry, path)
    const text = textOf(name)
    if (text === undefined) throw new Error(`its large value ${name} is missing`)
    parent[key] = text
  }
  delete entry.$large
  return entry
}

function locate(entry: StoredEntry, path: Path): { parent: Container; key: string | number; name: string } {
  let parent: Container = {}
  let key: string | number = ''
  let value: unknown = entry
  for (key of Array.isArray(path) ? path : []) {
    parent = Object(value)
    value = Object.hasOwn(parent, key) ? parent[key] : undefined
  }
  // A store may use a name in a path or a key, so only plain ones pass.
  if (typeof value === 'string' && /^\w{1,64}$/.test(value)) return { parent, key, name: value }
  throw new Error('a reference to a large value is invalid')
}
