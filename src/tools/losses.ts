import { isRecord } from '../support/objects.js'
import { excerpt } from '../support/text.js'
import { isInexactNumber } from './exact-json.js'
import { standsForField } from './repair.js'
import { declares, fits, intendedShapes, type Shape, shapesAt } from './shapes.js'

/** A validation problem at one path in a value. */
export interface Problem {
  path: PropertyKey[]
  message: string
}

/**
 * Finds data that would silently be lost: the digits of a number that JavaScript cannot hold, misnamed
 * optional fields, and fields that a union drops by matching a looser alternative. `output` is `undefined` if
 * validation failed.
 */
export function findLosses(input: unknown, output: unknown, shapes: Shape[], path: PropertyKey[] = []): Problem[] {
  if (!mayLose(input)) return []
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
  const isExpected = (name: string): boolean =>
    declares(shapes, name) || intended.some(({ isOpen, required }) => isOpen || required.includes(name))
  for (const [name, inner] of Object.entries(input)) {
    const key = Array.isArray(input) ? Number(name) : name
    if (key === name && !isExpected(name) && standsForField(name, inner, intended))
      problems.push({ path: [...path, name], message: 'there is no such field' })
    else if (mayLose(inner))
      problems.push(...findLosses(inner, Object(output)[key], shapesAt(intended, key), [...path, key]))
  }
  return problems
}

const mayLose = (input: unknown): input is string | object =>
  typeof input === 'string' ? isInexactNumber(input) : typeof input === 'object' && input !== null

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
