import { quoteInexactNumbers } from '../../tools/exact-json.js'

/** The SDK's own limit for a message on stdio. */
const MAX_LINE_CHARS = 10 * 1024 * 1024

/** A JSON-RPC message in which the long numbers of a structured result are strings, since the SDK would round them. */
export function withExactResult(json: string): string {
  return json.includes('"structuredContent"') ? quoteInexactNumbers(json) : json
}

/** Returns a function that takes the next piece of a text and returns the lines that it completes, with their ends. */
export function lineSplitter(maxChars = MAX_LINE_CHARS): (text: string) => string[] {
  let unfinished = ''
  return (text) => {
    const lines = text.match(/[^\r\n]+[\r\n]?|[\r\n]/g) ?? ['']
    lines[0] = unfinished + lines[0]
    if (lines[0].length > maxChars) throw new Error(`A message is longer than ${maxChars} characters.`)
    unfinished = text.endsWith('\n') || text.endsWith('\r') ? '' : (lines.pop() as string)
    return lines
  }
}
