import type { JsonValue } from '../../protocol/json.js'
import type { ProviderData, ToolCallPart } from '../../protocol/messages.js'
import { parseExactJson } from '../../tools/exact-json.js'
import { isBlank } from './content.js'
import { REPLY_LIMITS } from './reply-limits.js'

/** A tool call whose arguments are still arriving. */
export interface OpenCall {
  type: 'call'
  id: string
  name: string
  arguments: string
  providerData?: ProviderData
  /** The arguments if they turn out to have come whole in each delta. It is used only if `arguments` is not JSON. */
  snapshot?: string
}

function fitsDepth(value: unknown, room: number): boolean {
  if (typeof value !== 'object' || value === null) return true
  return room > 0 && Object.values(value).every((field) => fitsDepth(field, room - 1))
}

/** A call's arguments: `{}` if they are blank, and marked as unparsed if they are broken or nested too deeply. */
export function parseArguments(text: string): Pick<ToolCallPart, 'input' | 'unparsedInput'> {
  if (isBlank(text)) return { input: {} }
  try {
    const input: JsonValue = parseExactJson(text)
    if (fitsDepth(input, REPLY_LIMITS.nesting)) return { input: input ?? {} }
  } catch {}
  return { input: {}, unparsedInput: text }
}

export function toPart({ id, name, arguments: text, snapshot, providerData }: OpenCall, whole: boolean): ToolCallPart {
  let parsed = parseArguments(text)
  if (whole && snapshot && parsed.unparsedInput !== undefined) parsed = parseArguments(snapshot)
  return { type: 'toolCall', id, name, ...parsed, ...(providerData && { providerData }) }
}

/**
 * Gateways may send a call twice under its id, and one copy may lack the arguments. This completes the first copy of each
 * call, and returns the others.
 */
export function mergeCopies(calls: readonly OpenCall[]): OpenCall[] {
  const seen = new Map<string, OpenCall[]>()
  const copies: OpenCall[] = []
  for (const call of calls) {
    if (!call.id) continue
    const key = `${call.id} ${call.name}`
    const namesakes = seen.get(key) ?? []
    // With other arguments it is another call, since some servers give parallel calls one id.
    const earlier = namesakes.find((other) => !other.arguments || !call.arguments || other.arguments === call.arguments)
    if (!earlier) seen.set(key, [...namesakes, call])
    else {
      if (!earlier.arguments) Object.assign(earlier, call)
      copies.push(call)
    }
  }
  return copies
}
