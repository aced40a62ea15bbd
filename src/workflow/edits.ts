import type { JsonValue } from '../protocol/json.js'
import type { Validation } from '../protocol/tool.js'
import { clone } from '../support/objects.js'

const kindOf = (value: JsonValue | undefined): string =>
  value === null ? 'null' : Array.isArray(value) ? 'array' : typeof value

/** Where an edit has other fields or types than the original. A `null` or an empty array says nothing of its type. */
function problemsIn(edit: JsonValue | undefined, original: JsonValue | undefined, path: string): string[] {
  if (original === null) return []
  if (original === undefined) return [`${path} is not a field of the step's input`]
  if (kindOf(edit) !== kindOf(original)) return [`${path} must be of type ${kindOf(original)}`]
  if (Array.isArray(original)) {
    return (edit as JsonValue[]).flatMap((item, index) => {
      const against = (sample: JsonValue): string[] => problemsIn(item, sample, `${path}[${index}]`)
      const problems = against(original[index] ?? original[0] ?? null)
      return problems.length && original.some((sample) => !against(sample).length) ? [] : problems
    })
  }
  if (typeof original !== 'object') return []
  const [now, before] = [new Map(Object.entries(edit as object)), new Map(Object.entries(original))]
  const keys = new Set([...before.keys(), ...now.keys()])
  return [...keys].flatMap((key) => problemsIn(now.get(key), before.get(key), `${path}.${key}`))
}

/** Checks an approver's edit of a step's input. A step has no schema, and its code expects the shape that it passed. */
export const validatorOfEdits =
  (original: JsonValue) =>
  (edit: JsonValue): Validation => {
    const problems = problemsIn(edit, original, 'input')
    return problems.length ? { problems } : { value: clone(edit) }
  }
