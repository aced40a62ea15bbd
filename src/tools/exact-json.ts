import type { JsonValue } from '../protocol/json.js'

const NUMBER = /^-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?$/
/** An escape, a quote or a number. Strings are tracked by their quotes, so the scan never backtracks. */
const TOKEN = /\\.|"|-?\d[\d.eE+-]*/g
/** A number with fewer than 16 digits and no large exponent is always exact. */
const MAY_BE_INEXACT = /[\d.]{16}|\d[eE][+-]?\d\d/
const MAX_DIGITS = 17

/** Whether `text` is a JSON number that would change if it were read as a JavaScript number. */
export function isInexactNumber(text: string): boolean {
  if (!NUMBER.test(text) || !MAY_BE_INEXACT.test(text)) return false
  const number = Math.abs(Number(text))
  const digits = significantDigits(text)
  if (digits === '') return false
  if (digits.length > MAX_DIGITS) return true
  // An integer that is written in full may be an id, so it must be both stored and printed with the same digits.
  if (!/[.eE]/.test(text)) return String(Number(text)) !== text || BigInt(Number(text)) !== BigInt(text)
  return ![number.toExponential(digits.length - 1), String(number)].map(significantDigits).includes(digits)
}

function significantDigits(text: string): string {
  const [mantissa = ''] = text.split(/[eE]/)
  return /[1-9](?:\d*[1-9])?/.exec(mantissa.replace('.', ''))?.[0] ?? ''
}

/** Replaces each number in JSON text. */
export function replaceNumbers(json: string, change: (text: string) => string): string {
  let inString = false
  return json.replace(TOKEN, (token) => {
    if (token === '"') inString = !inString
    return inString || token === '"' ? token : change(token)
  })
}

/** Puts quotes around each number in JSON text that JavaScript cannot hold. */
export const quoteInexactNumbers = (json: string): string =>
  MAY_BE_INEXACT.test(json) ? replaceNumbers(json, (text) => (isInexactNumber(text) ? `"${text}"` : text)) : json

/** Like `JSON.parse`, but a number that JavaScript cannot hold becomes a string of its exact digits. */
export function parseExactJson<Value = JsonValue>(text: string): Value {
  // Parsing first keeps the syntax errors, which quotes could hide or move.
  const parsed: Value = JSON.parse(text)
  const quoted = quoteInexactNumbers(text)
  return quoted === text ? parsed : JSON.parse(quoted)
}
