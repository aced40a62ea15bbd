import type { JsonValue } from '../protocol/json.js'
import type { RunResult, ToolCall } from '../protocol/result.js'
import { isRecord } from '../support/objects.js'
import { dataText, groupBy, outcomeKey, requestKey } from './results.js'
import { keywordsOf } from './words.js'

/** The start of an error message, as opposed to a text about errors such as "Error handling in Go". */
const ERROR_TEXT =
  /^(?:\[(?:error|fatal)\]|(?:\w{0,40}(?:error|exception)|fatal|failed|failure|错误|失败|异常) ?(?:[:：!,，]|- |$)|error (?:\d{3}|executing|calling|running|fetching|while|occurred)\b|failed to |an error (?:has )?occurred|\p{sc=Han}{2,6}失败 ?(?:[:：,，。]|$))/iu

const NOT_FOUND = /not found|no such|does not exist|不存在|未找到|找不到/i

/** Longer text is not parsed in search of an error field. */
const MAX_ERROR_JSON_CHARS = 2_000
const LIST_ITEMS = 10
const MIN_IDENTIFIER_CHARS = 3

/** The rounds that asked for these calls. */
export const roundsOf = (calls: ToolCall[]): number[] => [...new Set(calls.map((call) => call.round))]

/** A call's output as data. Many tools return their JSON as text. */
function dataOf({ output }: ToolCall): JsonValue | undefined {
  if (typeof output !== 'string' || output.length > MAX_ERROR_JSON_CHARS || !/^\s*[[{]/.test(output)) return output
  try {
    return JSON.parse(output)
  } catch {
    return output
  }
}

/** The error that a tool returned as its result instead of throwing it, if it did. */
export function reportedError(call: ToolCall): string | undefined {
  const data = call.status === 'ok' ? dataOf(call) : undefined
  if (typeof data === 'string') return ERROR_TEXT.test(data.slice(0, 200).trim()) ? data : undefined
  if (!isRecord(data)) return undefined
  const hasFailed = data.error || data.isError === true || data.success === false || data.status === 'error'
  return hasFailed ? dataText(data as JsonValue) : undefined
}

/** The calls of one tool that returned errors. A single lookup that finds nothing has answered its question. */
export function errorResults(calls: ToolCall[]): ToolCall[] {
  const errors = calls.filter(reportedError)
  const [only, second] = errors
  if (!only || second) return errors
  const isLookup = ['get', 'search', 'list'].some((verb) => keywordsOf(only.name).has(verb))
  return isLookup && NOT_FOUND.test(reportedError(only) ?? '') ? [] : errors
}

/** Whether a call returned an empty list. */
export function foundNothing(call: ToolCall): boolean {
  const data = dataOf(call)
  return Array.isArray(data) && !data.length
}

/**
 * Calls that were repeated to no effect, grouped by request. Not counted: polling, where the result changed in the end,
 * and a call that checks on a new side effect.
 */
export function circles({ toolCalls, messages }: RunResult, repeats: number): ToolCall[][] {
  const acted = new Set(messages.flatMap((one) => (one.role === 'tool' && one.sideEffect ? one.callId : [])))
  const effects = new Set<string>()
  const groups = groupBy(toolCalls, (call) => {
    const request = requestKey(call)
    if (acted.has(call.id)) effects.add(request)
    return `${effects.size} ${request}`
  })
  return [...groups.values()].filter(
    (alike) => roundsOf(alike).length >= repeats && new Set(alike.slice(-repeats).map(outcomeKey)).size === 1,
  )
}

/** The calls that walked through a list: one tool, round after round, for the items that one result had just named. */
export function oneAtATime({ toolCalls }: RunResult, shown: Map<string, string>): ToolCall[] {
  const streaks: { list: string; calls: ToolCall[] }[] = []
  for (const [index, call] of toolCalls.entries()) {
    const previous = toolCalls[index - 1]
    if (previous?.name === call.name) streaks.at(-1)?.calls.push(call)
    else streaks.push({ list: shown.get(previous?.id ?? '') ?? '', calls: [call] })
  }
  return streaks.flatMap(({ list, calls }) => {
    if (calls.length < LIST_ITEMS) return []
    const items = new Set(list.match(/[\p{L}\p{N}_./#@-]+/gu))
    const isItem = (value: unknown): boolean => `${value}`.length >= MIN_IDENTIFIER_CHARS && items.has(`${value}`)
    const lookups = calls.filter(
      ({ input }) =>
        isRecord(input) &&
        Object.values(input).every((value) => !isRecord(value) && !Array.isArray(value) && isItem(value)),
    )
    return roundsOf(lookups).length >= LIST_ITEMS && new Set(lookups.map(requestKey)).size >= LIST_ITEMS ? lookups : []
  })
}
