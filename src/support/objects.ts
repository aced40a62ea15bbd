import { memoize } from './memo.js'

/** Whether a value is an object with named fields. */
export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value)
}

/** A copy of an object without its `undefined` fields. */
export function defined<Value extends object>(fields: Value): Value {
  const kept = {} as Value
  for (const key in fields) if (fields[key] !== undefined) kept[key] = fields[key]
  return kept
}

/**
 * Deep-copies plain data and drops `undefined` fields, as a JSON round trip would. Unlike `structuredClone` it shares
 * strings, so the cost does not depend on their length.
 */
export function clone<Value>(value: Value): Value {
  if (typeof value !== 'object' || value === null) return value
  if (Array.isArray(value)) return value.map(clone) as Value
  const copy = { ...value }
  for (const key in copy) {
    const field = copy[key]
    if (typeof field === 'object') copy[key] = clone(field)
    else if (field === undefined) delete copy[key]
  }
  return copy
}

/** Freezes plain data recursively. */
export function deepFreeze<Value>(value: Value): Value {
  if (typeof value !== 'object' || value === null || Object.isFrozen(value)) return value
  for (const field of Object.values(value)) deepFreeze(field)
  return Object.freeze(value)
}

const frozenOf = memoize((_list: readonly unknown[]) => ({ count: 0 }))

/** Copies an append-only list and freezes its items. Items that an earlier call froze are skipped. */
export function frozenItems<Item>(list: readonly Item[]): Item[] {
  const frozen = frozenOf(list)
  while (frozen.count < list.length) deepFreeze(list[frozen.count++])
  return list.slice()
}

/** JSON with sorted keys, so that equal data gives equal text. */
export function canonicalJson(value: unknown): string {
  if (Array.isArray(value)) return `[${value.map(canonicalJson).join(',')}]`
  if (!isRecord(value)) return JSON.stringify(value) ?? 'null'
  let fields = ''
  for (const key of Object.keys(value).sort())
    fields += `${fields && ','}${JSON.stringify(key)}:${canonicalJson(value[key])}`
  return `{${fields}}`
}

/** Whether two JSON values are equal, whatever the order of their keys. */
export function isSameJson(first: unknown, second: unknown): boolean {
  if (typeof first !== 'object' || typeof second !== 'object' || !first || !second) return first === second
  const keys = Object.keys(first) as never[]
  if (Array.isArray(first) !== Array.isArray(second) || keys.length !== Object.keys(second).length) return false
  return keys.every((key) => first[key] === second[key] || isSameJson(first[key], second[key]))
}
