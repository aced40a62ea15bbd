import type { JsonObject, JsonValue } from '../../protocol/json.js'
import type { ProviderCallPart, ProviderData, ProviderResultPart } from '../../protocol/messages.js'
import { parseArguments } from '../shared/open-call.js'
import { readableOutput } from '../shared/provider-tools.js'
import type { Reply } from '../shared/reply.js'

/** An output item that belongs to one of the provider's own tools. */
interface ToolItem {
  type: string
  id?: string
  call_id?: string | null
  name?: string
  status?: string
  execution?: string
  error?: unknown
  arguments?: JsonValue
  action?: JsonObject
  queries?: string[]
  code?: string
}

/** Calls whose result is an item of its own. */
const ANSWERED_APART = /^(tool_search|shell|local_shell|computer|apply_patch|custom_tool|clock)_call$/
const RESULT = /^(tool_search|shell_call|clock_call)_output$/

/** Tells the reply of an item that shows the provider running a tool. The calls that wait for the client are not among them. */
export function noteProviderCall(reply: Reply, { type, name }: Pick<ToolItem, 'type' | 'name'>): void {
  if (type === 'mcp_call') reply.beginProviderCall(name ?? 'mcp', true)
  else if (type === 'shell_call_output') reply.beginProviderCall('shell', false)
  else if (type?.endsWith('_call') && type !== 'function_call' && !ANSWERED_APART.test(type))
    reply.beginProviderCall(type.slice(0, -'_call'.length), false)
}

/** Reads the items of the provider's own tools in one response. */
export class ProviderItems {
  /** Searches are billed; opening a page and searching within it are not. */
  webSearches = 0
  /** The calls that have no result yet, by their `call_id`, or by their kind if they have none. */
  readonly #open = new Map<string, ToolItem>()

  /** The type of an item that only the client could answer. */
  get unanswered(): string | undefined {
    return [...this.#open.values()].find(({ execution }) => execution !== 'server')?.type
  }

  /** The parts for a finished item. Other kinds of item, such as a compaction, have none. */
  read(given: { type: string }, providerData: ProviderData): (ProviderCallPart | ProviderResultPart)[] {
    const {
      type,
      id = '',
      call_id,
      name,
      status,
      execution,
      arguments: _,
      action,
      queries,
      code,
      ...rest
    } = given as ToolItem
    const item = given as ToolItem
    const key = call_id ?? type.replace(/_(call|output)$/, '')
    if (type.endsWith('_request')) this.#open.set(id, item)
    if (RESULT.test(type)) {
      const callId = this.#open.get(key)?.id
      this.#open.delete(key)
      return callId ? [{ type: 'providerResult', callId, output: readableOutput(rest), providerData }] : []
    }
    if (!type.endsWith('_call')) return []

    const input = inputOf(item)
    const call: ProviderCallPart = {
      type: 'providerCall',
      id,
      name: name ?? type.slice(0, -'_call'.length),
      input,
      providerData,
    }
    if (ANSWERED_APART.test(type)) this.#open.set(key, item)
    const failed = status === 'failed' || !!item.error
    if (ANSWERED_APART.test(type) || !(failed || (status ?? 'completed') === 'completed')) return [call]
    if (type === 'web_search_call' && !failed && (action?.type ?? 'search') === 'search') this.webSearches++
    const output = readableOutput({ ...rest, sources: action?.sources })
    return [call, { type: 'providerResult', callId: id, output, ...(failed && { isError: true }) }]
  }
}

function inputOf({ arguments: given, action, queries, code }: ToolItem): JsonValue {
  if (given !== undefined) return typeof given === 'string' ? parseArguments(given).input : given
  return readableOutput({ ...action, sources: undefined, queries: queries ?? action?.queries, code })
}
