import type { ValidationResult } from '@cfworker/json-schema'
import type { JsonSchema, JsonValue } from '../protocol/json.js'
import type { SchemaIssue, StandardSchema } from '../protocol/tool.js'
import { memoize } from '../support/memo.js'
import { clone, isRecord } from '../support/objects.js'
import { isThenable } from '../support/scope.js'
import { withDefaults } from './defaults.js'
import type { Problem } from './losses.js'
import { type Shape, stepsOf } from './shapes.js'
import { checkTagsFirst } from './tagged-unions.js'

/** The parsed value, or the validation problems. */
export interface CheckResult {
  value?: unknown
  problems: Problem[]
}

/** Checks a value against a schema. The value that it returns shares no object with its input. */
export type Check = (input: JsonValue) => CheckResult | Promise<CheckResult>

/** The part of a Standard Schema that validates. */
export type Validating = Pick<StandardSchema['~standard'], 'validate'>

/** What zod adds to an issue: the branches of a union are `errors` in zod 4 and `unionErrors` in zod 3. */
interface ZodIssue extends SchemaIssue {
  expected?: string
  errors?: ZodIssue[][]
  unionErrors?: { issues: ZodIssue[] }[]
}

const ISO_DATE = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?)(Z|[+-]\d\d:?\d\d))?$/
const DATE_HINT = 'expected a date such as 2025-01-31, or a time with its offset such as 2025-01-31T09:30:00Z'

const wantsDate = (problem: Problem): boolean => problem.message === DATE_HINT

/** Continues with a result at once, or when its promise resolves. Most schemas validate synchronously. */
export function andThen<Value, Next>(
  value: Value | Promise<Value>,
  next: (value: Value) => Next | Promise<Next>,
): Next | Promise<Next> {
  return isThenable(value) ? (value as Promise<Value>).then(next) : next(value)
}

/** Validates with a Standard Schema. Where it wants a `Date`, ISO text is turned into one. */
export function standardCheck(standard: Validating): Check {
  const check = (holder: { root: unknown }): CheckResult | Promise<CheckResult> =>
    andThen(standard.validate(holder.root), (outcome) => {
      if (!outcome.issues) return { value: outcome.value, problems: [] }
      const problems = outcome.issues.flatMap(flatten)
      const revived = problems.filter((problem) => wantsDate(problem) && reviveDate(holder, ['root', ...problem.path]))
      if (revived.length) return check(holder)
      return { problems: problems.length ? problems : [{ path: [], message: 'invalid' }] }
    })
  return (input) => check({ root: clone(input) })
}

/** A union says only "invalid input", so report the branches that came closest. Zod 3 gives their whole paths. */
function flatten(issue: ZodIssue): Problem[] {
  if (issue.unionErrors) return closest(issue.unionErrors.map(({ issues }) => issues))
  const path = (issue.path ?? []).map((step) => (typeof step === 'object' ? step.key : step))
  if (!issue.errors?.length) return [{ path, message: issue.expected === 'date' ? DATE_HINT : issue.message }]
  return closest(issue.errors).map((inner) => ({ ...inner, path: [...path, ...inner.path] }))
}

/** The branches of a recursive union share their issues. Reading or listing those again takes exponential time. */
const closest = memoize((issues: ZodIssue[][]): Problem[] => {
  const branches = issues.map((branch) => branch.flatMap(flatten))
  // The deeper a problem is, the more of its branch matched, so the less it counts.
  const weigh = (sum: number, problem: Problem): number => sum + (wantsDate(problem) ? 0 : 1000 ** -problem.path.length)
  const least = Math.min(...branches.map((branch) => branch.reduce(weigh, 0)))
  const problems = branches.filter((branch) => branch.reduce(weigh, 0) === least).flat()
  return [...new Map(problems.map((problem) => [JSON.stringify(problem), problem])).values()]
})

/** A time with no offset is refused, because its meaning would depend on the server's time zone. */
function reviveDate(holder: object, path: PropertyKey[]): boolean {
  type Node = Record<PropertyKey, unknown> | undefined
  const parent = path.slice(0, -1).reduce((node: Node, step) => node?.[step] as Node, holder as Node)
  const key = path.at(-1) as PropertyKey
  const text = parent?.[key]
  const match = typeof text === 'string' ? ISO_DATE.exec(text) : null
  if (!parent || !match) return false
  const [, day, time = '00:00', offset = 'Z'] = match
  const date = new Date(`${day}T${time}${offset}`)
  // `Date` would quietly read 30 February as a day in March.
  if (Number.isNaN(date.getTime()) || !new Date(day as string).toJSON().startsWith(day as string)) return false
  parent[key] = date
  return true
}

/** Keywords whose errors only say that something inside them failed. */
const CONTAINERS = new Set(['properties', 'items', 'prefixItems', '$ref', 'allOf', 'if', 'false'])

/** How the validator writes half of a surrogate pair in a path, which `decodeURIComponent` refuses. */
const LONE_SURROGATE = /%ED%[AB].%../gi

let library: typeof import('@cfworker/json-schema') | undefined

/** Loads the JSON Schema validator. A run calls it first, so that no tool's timeout includes the loading. */
export async function loadPlainValidator(): Promise<void> {
  library ??= await import('@cfworker/json-schema')
}

/** Validates with plain JSON Schema, after applying its defaults. It generates no code. */
export function plainCheck(schema: JsonSchema, shapes: Shape[]): Check {
  const copy: JsonSchema = JSON.parse(JSON.stringify(schema, forValidator))
  let loaded: ((value: JsonValue) => ValidationResult) | undefined
  return function check(input): CheckResult | Promise<CheckResult> {
    if (!library) return loadPlainValidator().then(() => check(input))
    loaded ??= validatorOf(copy, library)
    const validate = loaded
    const value = withDefaults(input, shapes, (candidate) => validate(candidate).valid)
    const { valid, errors } = validate(value)
    if (valid) return { value, problems: [] }
    const specific = errors.filter((error) => !CONTAINERS.has(error.keyword))
    const problems = (specific.length ? specific : errors).map(({ instanceLocation, error }) => ({
      path: stepsOf(instanceLocation.replace(LONE_SURROGATE, '?')).slice(1),
      message: error,
    }))
    return { problems }
  }
}

function validatorOf(
  { $schema, ...own }: JsonSchema,
  { dereference, validate }: NonNullable<typeof library>,
): (value: JsonValue) => ValidationResult {
  const text = JSON.stringify(own)
  // With no draft named, the keywords of all later drafts are enforced: schemas often mix them.
  const draft = String($schema).includes('draft-04') ? '4' : text.includes('"$dynamicRef"') ? '2020-12' : undefined
  const subschemas = dereference(own)
  // Draft 4 has no `if`, and a part that names its own dialect may be of that draft.
  if (draft !== '4' && !text.includes('"$schema"')) checkTagsFirst(own, Object.values(subschemas))
  return (value) => validate(value, own, draft, subschemas, false)
}

/** Reads OpenAPI's `nullable`, and replaces the `url` format, whose check in the validator takes exponential time. */
function forValidator(key: string, node: unknown): unknown {
  if (!isRecord(node) || key === 'default' || key === 'const') return node
  const nullable = node.nullable === true && node.type !== undefined
  return {
    ...node,
    ...(nullable && { type: [node.type, 'null'].flat() }),
    ...(node.format === 'url' && { format: 'uri' }),
  }
}
