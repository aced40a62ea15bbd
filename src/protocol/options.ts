import { isRecord } from '../support/objects.js'
import { AgentError, type ErrorCode } from './errors.js'

/** The validation rule for one option. */
export interface Rule {
  /** Completes "must be ...". */
  expected: string
  /** Whether a value is valid. */
  test(value: unknown): boolean
  required?: boolean
}

/** A rule for each option of `Options`. The compiler reports an option that has none. */
export type Rules<Options> = { [Name in keyof Options]-?: Rule }

/** Makes a rule. */
export const rule = (expected: string, test: Rule['test']): Rule => ({ expected, test })

/** The same rule, for an option that cannot be left out. */
export const required = (base: Rule): Rule => ({ ...base, required: true })

/** A whole number from `least` on, or `Infinity`. */
export const atLeast = (least: number): Rule =>
  rule(
    `a whole number of at least ${least}`,
    (value) => value === Infinity || (Number.isInteger(value) && (value as number) >= least),
  )

/** An object that has these methods. */
export const withMethods = (expected: string, ...names: string[]): Rule =>
  rule(expected, (value) => isRecord(value) && names.every((name) => typeof value[name] === 'function'))

/** The rules that many options share. */
export const is = {
  anything: rule('anything', () => true),
  boolean: rule('true or false', (value) => typeof value === 'boolean'),
  booleanOrFunction: rule('true, false or a function', (value) => ['boolean', 'function'].includes(typeof value)),
  string: rule('a string', (value) => typeof value === 'string'),
  text: rule('a string that is not blank', (value) => typeof value === 'string' && value.trim() !== ''),
  function: rule('a function', (value) => typeof value === 'function'),
  // The entries of a Map, or what a promise holds, would be ignored without a word.
  object: rule('an object', (value) => isRecord(value) && !(value instanceof Map || value instanceof Promise)),
  list: rule('a list', Array.isArray),
  positive: rule('a number above 0', (value) => typeof value === 'number' && value > 0),
  nonNegative: rule('a number of at least 0', (value) => typeof value === 'number' && value >= 0),
  model: withMethods('a model, such as new OpenAIModel({ modelId })', 'generate'),
}

/** The built-in rules for `checkOptions`, and functions that create more. */
export const optionRules = { ...is, atLeast, required, rule, withMethods }

/** Names a wrong value without quoting a string, which may be a secret. */
export function describeValue(value: unknown): string {
  if (typeof value === 'string') return value.trim() ? 'a string' : 'a blank string'
  if (typeof value === 'function') return 'a function'
  if (Array.isArray(value)) return 'a list'
  if (value instanceof Promise) return 'a promise (is an await missing?)'
  if (value instanceof Map) return 'a Map (convert it with Object.fromEntries)'
  return isRecord(value) ? 'an object' : String(value)
}

/**
 * Validates an options object. Throws, naming the option, if one is unknown, missing or invalid. An option that is
 * `undefined` counts as not passed.
 */
export function checkOptions(
  owner: string,
  options: unknown,
  rules: Record<string, Rule>,
  code: ErrorCode = 'invalid_config',
): void {
  const refuse = (problem: string): AgentError => new AgentError(code, `${owner}: ${problem}`)
  if (!isRecord(options) || options instanceof Promise) {
    throw refuse(`expected an object of options, but got ${describeValue(options)}.`)
  }
  for (const name in options) {
    if (Object.hasOwn(rules, name)) continue
    throw refuse(`unknown option "${name}". The options are: ${Object.keys(rules).join(', ')}.`)
  }
  for (const name in rules) {
    const { expected, test, required } = rules[name] as Rule
    const value = options[name]
    if (value === undefined ? required : !test(value)) {
      throw refuse(`"${name}" must be ${expected}, but it is ${describeValue(value)}.`)
    }
  }
}
