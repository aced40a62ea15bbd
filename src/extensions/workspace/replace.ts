import { ToolError } from '../../index.js'
import { countLineBreaks, lineEndingAt, withLf } from './text.js'

/** An exact replacement in a text. */
export interface Replacement {
  oldText: string
  newText: string
  replaceAll?: boolean
}

const MAX_LINES_LISTED = 5

/** Applies a replacement. Line endings are ignored for matching, and new lines get the ending of their neighbours. */
export function replaceText(text: string, replacement: Replacement): string {
  const [shown, oldText, newText] = [withLf(text), withLf(replacement.oldText), withLf(replacement.newText)]
  if (oldText === newText) throw ToolError.invalidInput('oldText and newText are the same, so nothing would change.')
  const starts = findMatches(shown, oldText, replacement.replaceAll)

  // Matches are found in the text as shown, and their offsets only grow, so one pass maps them to the stored text.
  let [shownOffset, storedOffset] = [0, 0]
  const advanceTo = (target: number): number => {
    for (; shownOffset < target; shownOffset++) storedOffset += text.startsWith('\r\n', storedOffset) ? 2 : 1
    return storedOffset
  }
  let result = ''
  let ending: string | undefined
  for (const start of starts) {
    const before = text.slice(storedOffset, advanceTo(start))
    if (!ending || before.includes('\n') || oldText.includes('\n')) ending = lineEndingAt(text, storedOffset)
    result += before + newText.replaceAll('\n', ending)
    advanceTo(start + oldText.length)
  }
  return result + text.slice(storedOffset)
}

function findMatches(text: string, wanted: string, all = false): number[] {
  // Matches that overlap are ambiguous too, when only one is to be replaced.
  const [step, most] = all ? [wanted.length, Infinity] : [1, MAX_LINES_LISTED]
  const starts: number[] = []
  for (let at = text.indexOf(wanted); at >= 0 && starts.length < most; at = text.indexOf(wanted, at + step)) {
    starts.push(at)
  }
  if (!starts.length) {
    const withoutSpace = (value: string): string => value.replace(/\s+/g, '')
    const hint = withoutSpace(text).includes(withoutSpace(wanted)) ? ' It differs only in whitespace.' : ''
    throw ToolError.invalidInput(`oldText is not in the file.${hint} Read the file and copy the text exactly.`)
  }
  if (all || starts.length === 1) return starts
  const lines = new Set(starts.map((start) => countLineBreaks(text.slice(0, start)) + 1))
  throw ToolError.invalidInput(
    `oldText occurs more than once, as on line ${[...lines].join(', ')}. ` +
      'Include more of the surrounding text to make it unique, or set replaceAll.',
  )
}
