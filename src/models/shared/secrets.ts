import { messageOf } from '../../support/text.js'

const SECRET_SHAPES = [
  /\b(sk-|gsk_|xai-|AIza|ABSK|bedrock-api-key-)[\w*+/=-]{8,}/g,
  /\b(AKIA|ASIA)[A-Z0-9]{16}\b/g,
  /(?<=\bBearer )[\w.~+/=-]{12,}/gi,
  /(?<=(api[-_]?key|security-token|access_token|[?&]key|signature)["']?[:=] ?["']?)[\w.~+/=%-]{8,}/gi,
  /(?<=:\/\/)[^\s/@:]*:[^\s/@]+(?=@)/g,
]
/** The last is where the AI SDK's errors keep the whole conversation. */
const SECRET_FIELD = /authorization|api[-_]?key|security-token|secret|password|requestBodyValues/i
/** Anything shorter is a placeholder, such as `ollama`, and hiding it would garble ordinary words. */
const SHORTEST_SECRET = 8

/** The text without the given secrets, and without anything that is shaped like a credential. */
export function redact(text: string, secrets: readonly string[] = []): string {
  let safe = text
  for (const secret of secrets) if (secret.length >= SHORTEST_SECRET) safe = safe.replaceAll(secret, '[redacted]')
  for (const shape of SECRET_SHAPES) safe = safe.replace(shape, '[redacted]')
  return safe
}

/** Returns the thrown value if logging it shows no credential, and otherwise a plain error with a redacted message. */
export function safeCause(thrown: unknown, secrets: readonly string[] = []): unknown {
  const seen = new Set<unknown>()
  const leaks = (value: unknown): boolean => {
    if (typeof value === 'string') return redact(value, secrets) !== value
    if (typeof value !== 'object' || value === null || ArrayBuffer.isView(value) || seen.has(value)) return false
    // A value too big to check, such as one that holds a socket, may hide anything.
    if (seen.add(value).size > 200) return true
    const { message, cause } = value as Error
    const fields = Symbol.iterator in value ? [...(value as Iterable<unknown>)].entries() : Object.entries(value)
    return (
      leaks(message) ||
      leaks(cause) ||
      [...fields].some(([name, field]) => (field && SECRET_FIELD.test(String(name))) || leaks(field))
    )
  }
  if (!leaks(thrown)) return thrown
  const { name = 'Error', code } = Object(thrown) as { name?: string; code?: unknown }
  return Object.assign(new Error(redact(messageOf(thrown), secrets)), { name }, code === undefined ? {} : { code })
}
