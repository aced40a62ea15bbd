import type { JsonValue } from '../protocol/json.js'
import { canonicalJson } from '../support/objects.js'
import { fits, intendedShapes, type Shape, shapesAt } from './shapes.js'

/**
 * Copies `input` and applies the defaults of a plain JSON Schema. A default is skipped if it would make valid input
 * invalid, for example by conflicting with another field.
 */
export function withDefaults(input: JsonValue, shapes: Shape[], isValid: (value: JsonValue) => boolean): JsonValue {
  const names = new Set<string>()
  const complete = fill(input, shapes, (name) => Boolean(names.add(name)))
  if (names.size === 0 || isValid(complete) || !isValid(input)) return complete
  const accepted = new Set<string>()
  const withAccepted = (): JsonValue => fill(input, shapes, (name) => accepted.has(name))
  for (const name of names) {
    accepted.add(name)
    if (!isValid(withAccepted())) accepted.delete(name)
  }
  return withAccepted()
}

/** `enclosing` tracks the defaults that are being applied, which stops a recursive schema from looping. */
function fill(
  value: JsonValue,
  shapes: Shape[],
  allows: (name: string) => boolean,
  enclosing: unknown[] = [],
): JsonValue {
  if (typeof value !== 'object' || value === null) return value
  const intended = intendedShapes(shapes, value)
  const fillAt = (key: string | number, inner: JsonValue, within = enclosing): JsonValue =>
    fill(inner, shapesAt(intended, key), allows, within)
  if (Array.isArray(value)) return value.map((item, index) => fillAt(index, item))

  const fields = Object.entries(value).map(([name, field]) => [name, fillAt(name, field)])
  for (const name of intended[0]?.fields ?? []) {
    if (Object.hasOwn(value, name)) continue
    // If several alternatives could apply, a default is used only when they all agree on it.
    const defaults = intended.map((shape) => shape.at(name).find((inner) => inner.default !== undefined)?.default)
    const [fallback] = defaults
    if (fallback === undefined || enclosing.includes(fallback) || !fits(shapesAt(intended, name), fallback)) continue
    const agree = defaults.every((other) => other !== undefined && canonicalJson(other) === canonicalJson(fallback))
    if (agree && allows(name)) fields.push([name, fillAt(name, fallback, [...enclosing, fallback])])
  }
  return Object.fromEntries(fields)
}
