import type { JsonObject } from '../protocol/json.js'
import { isRecord } from '../support/objects.js'
import { excerpt } from '../support/text.js'
import { isInexactNumber } from './exact-json.js'
import { repairNames } from './repair.js'
import { fits, intendedShapes, type Shape, shapesAt } from './shapes.js'

/** A validation problem at one path in a value. */
export interface Problem {
  path: PropertyKey[]
  message: string
}

/**
 * Finds data that a validator would silently lose: the digits of a number that JavaScript cannot hold, misnamed
 * optional fields, and fields that a union drops by matching a looser alternative. `output` is `undefined` if
 * validation failed.
 */
export function findLosses(input: unknown, output: unknown, shapes: Shape[], path: PropertyKey[] = []): Problem[] {
  if (!mayLose(input, output)) return []
  if (typeof input === 'string') {
    if (output !== Number(input) && (output !== undefined || fits(shapes, input) || !fits(shapes, 0))) return []
    const message = `${excerpt(input, 100)} has more digits than this field can hold exactly. Round it only if it is a measurement, never if it is an id.`
    return [{ path, message }]
  }

  const intended = intendedShapes(shapes, input)
  const dropped = shapes.length > 1 && isRecord(output) ? droppedFields(input, output, shapes, intended) : []
  const problems = dropped.map(({ name, fields }) => ({
    path: [...path, name],
    message: `the object does not match the alternative with this field. Check the type and value of: ${fields.join(', ')}`,
  }))
  let renamed: JsonObject | undefined
  for (const [name, inner] of Object.entries(input)) {
    if (isRecord(input) && isRecord(output) && !(name in output)) {
      renamed ??= repairNames(input as JsonObject, intended, input.name)
      if (!Object.hasOwn(renamed, name)) problems.push({ path: [...path, name], message: 'there is no such field' })
    }
    const key = Array.isArray(input) ? Number(name) : name
    problems.push(...findLosses(inner, Object(output)[key], shapesAt(intended, key), [...path, key]))
  }
  return problems
}

/** Whether the input holds an inexact number or a field that the output lacks. Most do not, and need no look at shapes. */
function mayLose(input: unknown, output: unknown): input is string | object {
  if (typeof input === 'string') return isInexactNumber(input)
  if (typeof input !== 'object') return false
  for (const name in input) {
    if (isRecord(output) && !(name in output)) return true
    if (mayLose(input[name as keyof object], (output as Record<string, unknown> | undefined)?.[name])) return true
  }
  return false
}

/** The fields of the intended alternative that are missing because the output came from another one. */
function droppedFields(
  input: object,
  output: object,
  shapes: Shape[],
  intended: Shape[],
): { name: string; fields: string[] }[] {
  const lostBy = ({ fields }: Shape): string[] =>
    fields.filter((name) => Object.hasOwn(input, name) && !(name in output))
  const [closest] = intended
  if (!closest || intended.some((shape) => lostBy(shape).length === 0)) return []
  // A transform may return any fields, so only an output that looks like another alternative counts.
  const produced = (shape: Shape): boolean =>
    fits([shape], output) &&
    lostBy(shape).length === 0 &&
    Object.keys(output).every((name) => shape.fields.includes(name))
  return shapes.some(produced) ? lostBy(closest).map((name) => ({ name, fields: closest.fields })) : []
}
