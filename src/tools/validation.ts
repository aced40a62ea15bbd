import type { JsonValue } from '../protocol/json.js'
import type { Validation } from '../protocol/tool.js'
import { isRecord } from '../support/objects.js'
import { andThen, type Check } from './checks.js'
import { findLosses, type Problem } from './losses.js'
import { WRAPPER_KEY } from './object-root.js'
import { decode, repair, usesDeclaredFields } from './repair.js'
import { declares, fits, type Shape } from './shapes.js'

/** Checks a value from the model. The value that it returns shares no object with its input. */
export type Validator = (input: JsonValue, toolName?: string) => Validation | Promise<Validation>

const MAX_PROBLEMS = 20

/** Returns a validator that does no repairs. */
export function strictly(check: Check): Validator {
  return (input) => andThen(check(input), ({ value, problems }) => (problems.length ? describe(problems) : { value }))
}

/** Returns a validator that repairs an invalid value with exactly one interpretation, and validates it again. */
export function repairing(check: Check, shapes: Shape[]): Validator {
  const validate: Validator = (input) =>
    andThen(check(input), ({ value, problems }): Validation => {
      const losses = findLosses(input, value, shapes)
      if (!problems.length && !losses.length) return { value }
      // "Expected a number" would only confuse a model that sent one.
      const explained = new Set(losses.map(placeOf))
      return describe([...losses, ...problems.filter((problem) => !explained.has(placeOf(problem)))])
    })
  return (input, toolName) =>
    andThen(validate(input), (validation) => {
      if (!validation.problems) return validation
      const repaired = repair(input, shapes, toolName)
      return JSON.stringify(repaired) === JSON.stringify(input) ? validation : validate(repaired)
    })
}

/**
 * Returns a validator that first removes the `value` wrapper. Models often omit the wrapper. That is accepted only if
 * the schema declares every field, because an alternative with only optional fields would match any object.
 */
export function unwrapping(validate: Validator, shapes: Shape[]): Validator {
  return (given) => {
    const decoded = fits(shapes, given) ? given : decode(given)
    if (!isRecord(decoded)) return validate(given)
    const inner = decoded[WRAPPER_KEY]
    const isWrapped = inner !== undefined && Object.keys(decoded).length === 1
    // An alternative may have a field of its own with the wrapper's name.
    const isOwnField =
      isWrapped && declares(shapes, WRAPPER_KEY) && !fits(shapes, inner) && !fits(shapes, decode(inner))
    if (isWrapped && !isOwnField) return validate(inner)
    if (usesDeclaredFields(decoded, shapes)) return validate(decoded)
    return { problems: [`(root): expected an object with the single field "${WRAPPER_KEY}"`] }
  }
}

const placeOf = ({ path }: Problem): string => path.map(String).join('.') || '(root)'

function describe(problems: Problem[]): Validation {
  const lines = [...new Set(problems.map((problem) => `${placeOf(problem)}: ${problem.message}`))]
  const more = lines.length - MAX_PROBLEMS
  return { problems: more > 0 ? [...lines.slice(0, MAX_PROBLEMS), `and ${more} more`] : lines }
}
