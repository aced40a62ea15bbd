import type { JsonObject, JsonValue } from '../protocol/json.js'
import { isRecord } from '../support/objects.js'
import { parseExactJson } from './exact-json.js'
import { declares, fits, intendedShapes, type Shape, shapesAt } from './shapes.js'

/** The fields that models wrap around their arguments. */
const ENVELOPES = ['arguments', 'args', 'parameters', 'params', 'input', 'properties', 'value']
const PYTHON_TOKEN = /'[^']*'|True|TRUE|False|FALSE|None/g
/** Text that cannot be meant as several items. */
const SINGLE_ITEM = /^[^\s,;|[\]{}"'，、；]+$/
/** In shorter symbols the case has a meaning: `1m` is a minute and `1M` a month. */
const WORD = /\p{L}{3}/u

/** Fixes encoding mistakes that have exactly one interpretation, and leaves the rest. Validate the result again. */
export function repair(given: JsonValue, shapes: Shape[], toolName?: unknown): JsonValue {
  const readings = fits(shapes, given) ? [] : readingsOf(given, shapes).filter((reading) => fits(shapes, reading))
  const value = readings.length === 1 ? (readings[0] as JsonValue) : given
  if (typeof value !== 'object' || value === null) return value
  const intended = intendedShapes(shapes, value)
  if (intended.length === 0) return value
  if (!Array.isArray(value)) return repairFields(repairNames(value, intended, toolName), intended)
  // A schema for lists of lists would wrap a single value forever.
  if (value[0] === given && !fits(shapesAt(intended, 0), given)) return given
  return value.map((item, index) => repair(item, shapesAt(intended, index)))
}

/** Parses a string that holds JSON or a Python literal, even if encoded twice. */
export function decode(value: JsonValue): JsonValue {
  if (typeof value !== 'string') return value
  const toJson = (token: string): string =>
    token[0] === "'" ? token.replaceAll("'", '"') : token.replace('None', 'null').toLowerCase()
  try {
    const parsed = parseExactJson(/["\\]/.test(value) ? value : value.replace(PYTHON_TOKEN, toJson))
    // A number that JavaScript cannot hold stays a string.
    return parsed === value ? value : decode(parsed)
  } catch {
    return value
  }
}

/** The possible interpretations of a value that has the wrong type. */
function readingsOf(value: JsonValue, shapes: Shape[]): JsonValue[] {
  const decoded = decode(value)
  const readings = new Set([decoded])
  // A fraction is left alone, since 1.10 and 1.1 are different texts.
  if (Number.isSafeInteger(value)) readings.add(String(value))
  const plain = (text: string): string => (WORD.test(text) ? text.toLowerCase() : text)
  const written = typeof value === 'string' && plain(value.trim())
  for (const listed of shapes.flatMap(({ values = [] }) => values)) {
    if (typeof listed === 'string' && plain(listed) === written) readings.add(listed)
  }
  const items = shapesAt(intendedShapes(shapes, []), 0)
  const isOneItem = isRecord(decoded)
    ? usesDeclaredFields(decoded, items)
    : decoded !== null && !Array.isArray(decoded) && SINGLE_ITEM.test(String(value))
  if (isOneItem) readings.add([isRecord(decoded) || !fits(items, value) ? decoded : value])
  return [...readings]
}

/** Whether an object has fields and all of them are declared, so that nothing in it would be ignored. */
export function usesDeclaredFields(value: object, shapes: Shape[]): boolean {
  const keys = Object.keys(value)
  return keys.length > 0 && keys.every((key) => declares(shapes, key))
}

function repairFields(object: JsonObject, shapes: Shape[]): JsonValue {
  const fields = Object.entries(object).flatMap(([name, field]) => {
    const inner = shapesAt(shapes, name)
    const repaired = repair(field, inner)
    const isOptional = declares(shapes, name) && shapes.every(({ required }) => !required.includes(name))
    const isAbsent = isOptional && !fits(inner, repaired) && !fits(inner, null) && decode(field) === null
    return isAbsent ? [] : [[name, repaired]]
  })
  return Object.fromEntries(fields)
}

/** Removes a wrapper such as `arguments` and any `name: toolName` beside it, and corrects the spelling of fields. */
function repairNames(object: JsonObject, shapes: Shape[], toolName?: unknown): JsonObject {
  const declared = [...new Set(shapes.flatMap(({ fields }) => fields))]
  const keys = Object.keys(object)
  const repeatsCall = object.name === toolName && !declared.includes('name')
  const [first = '', ...rest] = keys.filter((key) => key !== 'name' || !repeatsCall)
  const inner = !rest.length && ENVELOPES.includes(first) && !declared.includes(first) && decode(object[first] ?? null)
  const unwrapped = isRecord(inner) && repairNames(inner as JsonObject, shapes)
  if (unwrapped && usesDeclaredFields(unwrapped, shapes)) return unwrapped
  const [meant, written] = [bySpelling(declared), bySpelling(keys)]
  const nameOf = (key: string): string => (written.get(spelling(key)) && meant.get(spelling(key))) || key
  return Object.fromEntries(Object.entries(object).map(([key, field]) => [nameOf(key), field]))
}

/** Whether an undeclared field is a declared one in another spelling, or a wrapper that holds one. */
export function standsForField(name: string, value: JsonValue, shapes: Shape[]): boolean {
  const inner = ENVELOPES.includes(name) && decode(value)
  const written = new Set([name, ...(isRecord(inner) ? Object.keys(inner) : [])].map(spelling))
  return shapes.some(({ fields }) => fields.some((field) => written.has(spelling(field))))
}

/** Each name by its spelling. Names that share a spelling are ambiguous, and map to `undefined`. */
function bySpelling(names: string[]): Map<string, string | undefined> {
  const index = new Map<string, string | undefined>()
  for (const name of names) index.set(spelling(name), index.has(spelling(name)) ? undefined : name)
  return index
}

/** Normalizes a name, so that `order_id`, `orderId` and `Order-ID` compare equal. */
const spelling = (name: string): string => name.replace(/(?<=[^_ -])[_ -]/g, '').toLowerCase()
