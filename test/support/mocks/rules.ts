import type { Failure, Wire } from './types.js'

/** A request that the provider would refuse. */
export class Refusal extends Error {
  constructor(
    message: string,
    readonly failure: Failure = 'invalid',
  ) {
    super(message)
  }
}

export function demand(condition: unknown, message: string, failure?: Failure): asserts condition {
  if (!condition) throw new Refusal(message, failure)
}

export const isObject = (value: unknown): boolean => typeof value === 'object' && !!value && !Array.isArray(value)
export const hasText = (value: unknown): boolean => typeof value === 'string' && value.trim() !== ''
export const matches = (pattern: RegExp, value: unknown): boolean => typeof value === 'string' && pattern.test(value)
/** V8 stops optimizing patterns in a process that has compiled many. A repetition over megabytes then overflows its stack. */
export function isBase64(value: unknown): boolean {
  if (typeof value !== 'string') return false
  const digits = value.replace(/==?$/, '')
  return digits !== '' && !/[^A-Za-z0-9+/]/.test(digits)
}
export const isUnique = (values: unknown[]): boolean => new Set(values).size === values.length
export const NAME = /^[a-zA-Z0-9_-]{1,64}$/
export const IMAGE_TYPE = /^image\/(png|jpeg|gif|webp)$/

export const namedEvent = (event: Wire): string => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`

/** Arguments as providers stream them: in more than one piece. */
export function halves(text: string): string[] {
  const characters = [...text]
  const middle = characters.length >> 1
  return [characters.slice(0, middle).join(''), characters.slice(middle).join('')].filter(Boolean)
}

export function onlyFields(value: Wire, allowed: string, where: string): void {
  demand(isObject(value), `${where}: must be an object`)
  const names = allowed.split(/\s+/)
  for (const name in value) demand(names.includes(name), `${where}.${name}: Extra inputs are not permitted`)
}

export function parseArguments(text: unknown): unknown {
  demand(typeof text === 'string', 'arguments must be a string')
  try {
    return JSON.parse(text)
  } catch {
    throw new Refusal('Failed to parse tool call arguments as JSON')
  }
}

/** A schema and every schema inside it, each with its depth. */
export function* subschemas(schema: Wire, depth = 1): Generator<[Wire, number]> {
  if (!isObject(schema)) return
  yield [schema, depth]
  for (const key of ['properties', '$defs', 'definitions']) {
    for (const child of Object.values(schema[key] ?? {})) yield* subschemas(child, depth + 1)
  }
  for (const key of ['items', 'prefixItems', 'additionalProperties', 'anyOf', 'oneOf', 'allOf', 'not']) {
    for (const child of [schema[key]].flat()) yield* subschemas(child, depth)
  }
}

/** The root is a plain object, and every local reference leads somewhere. */
export function checkSchemaRoot(schema: Wire, forbidden: string[], where: string): void {
  demand(schema?.type === 'object', `${where}: schema must have type 'object'`)
  for (const key of forbidden) demand(!(key in schema), `${where}: schema must not have '${key}' at the top level`)
  for (const [{ $ref }] of subschemas(schema)) {
    if (!matches(/^#/, $ref)) continue
    const steps: string[] = $ref.split('/').slice(1)
    const target = steps.reduce((node, step) => node?.[step.replaceAll('~1', '/').replaceAll('~0', '~')], schema)
    demand(target, `${where}: reference ${$ref} does not exist`)
  }
}

/** The schema rules that Chat Completions and Responses share. */
export function checkOpenAISchema(schema: Wire, strict: unknown, where: string): void {
  checkSchemaRoot(schema, ['oneOf', 'anyOf', 'allOf', 'enum', 'not'], where)
  for (const [node] of subschemas(schema)) {
    demand(
      node.type !== 'array' || isObject(node.items),
      `${where}: array schema is missing items, or they are no object`,
    )
  }
  if (!strict) return
  let count = 0
  for (const [node, depth] of subschemas(schema)) {
    const names = Object.keys(node.properties ?? {})
    count += names.length
    demand(count <= 5000 && depth <= 11, `${where}: schema is too large for strict mode`)
    demand(!Array.isArray(node.items), `${where}: tuples are not permitted`)
    demand(!node.$ref || node.$ref.startsWith('#'), `${where}: external references are not permitted`)
    for (const key of 'not if then else oneOf patternProperties propertyNames uniqueItems prefixItems'.split(' ')) {
      demand(!(key in node), `${where}: '${key}' is not permitted`)
    }
    if (![node.type].flat().includes('object')) continue
    demand(node.additionalProperties === false, `${where}: 'additionalProperties' is required to be false`)
    for (const name of names) demand(node.required?.includes(name), `${where}: 'required' is missing '${name}'`)
  }
}

export const isOpenAIReasoner = (model: string): boolean => /^(o\d|gpt-[5-9])/.test(model)

const OPENAI_ERRORS: Record<Failure, [number, string, string | null, string]> = {
  auth: [401, 'invalid_request_error', 'invalid_api_key', 'Incorrect API key provided.'],
  access: [403, 'invalid_request_error', 'model_not_found', 'Project `proj_1` does not have access to model `m`'],
  model: [404, 'invalid_request_error', 'model_not_found', 'The model `m` does not exist or you do not have access.'],
  quota: [429, 'insufficient_quota', 'insufficient_quota', 'You exceeded your current quota.'],
  throttled: [429, 'requests', 'rate_limit_exceeded', 'Rate limit reached on requests per min (RPM).'],
  overflow: [400, 'invalid_request_error', 'context_length_exceeded', 'Your input exceeds the context window.'],
  invalid: [400, 'invalid_request_error', null, 'Invalid value.'],
  outage: [500, 'server_error', null, 'The server had an error while processing your request.'],
}

export function openAIError(failure: Failure, message?: string) {
  const [status, type, code, usual] = OPENAI_ERRORS[failure]
  return { status, body: { error: { message: message ?? usual, type, param: null, code } } }
}

export const openAIOverflow = (tokens: number, window: number): string =>
  `This model's maximum context length is ${window} tokens. However, your messages resulted in ${tokens} tokens.`

export function checkImageUrl(url: unknown): void {
  const isInline = matches(/^data:image\/(png|jpeg|gif|webp);base64,/, url) && isBase64(sourceOf(url as string))
  demand(isInline || matches(/^https?:\/\//, url), 'Invalid image URL or unsupported image format')
}

export const sourceOf = (url: string): string => url.replace(/^data:[^,]*,/, '')
