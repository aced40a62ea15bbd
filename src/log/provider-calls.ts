import type { ModelReplied } from '../protocol/entries.js'
import type { ProviderCallPart, ProviderResultPart, Source } from '../protocol/messages.js'
import type { ToolCall } from '../protocol/result.js'
import { clone } from '../support/objects.js'

/** The record of a call that the provider has started. Providers report no timing, so its duration is 0. */
export function startedByProvider({ id, name, input }: ProviderCallPart, round: number, startedAt: number): ToolCall {
  const timing = { startedAt, queuedMs: 0, durationMs: 0 }
  return { id, name, round, input: clone(input), status: 'pending', attempts: 1, byProvider: true, ...timing }
}

/** The same record once the provider has reported its result. With no result, the call is `cancelled`. */
export function endedByProvider(call: ToolCall, result?: ProviderResultPart): ToolCall {
  if (!result) {
    return { ...call, status: 'cancelled', error: { kind: 'cancelled', message: 'The provider reported no result.' } }
  }
  const ended: ToolCall = { ...call, status: result.isError ? 'error' : 'ok' }
  if (result.output !== undefined) ended.output = clone(result.output)
  if (result.isError) ended.error = { kind: 'unexpected', message: `The provider's tool "${call.name}" failed.` }
  return ended
}

/** The records of the calls that the provider ran in a run's replies. A result may come in a later reply than its call. */
export function providerCallsOf(replies: readonly ModelReplied[], runEnded: boolean): ToolCall[] {
  if (!replies.some(({ content }) => content.some(({ type }) => type === 'providerCall'))) return []
  const calls: ToolCall[] = []
  const positions = new Map<string, number>()
  replies.forEach(({ content, startedAt }, index) => {
    for (const part of content) {
      if (part.type === 'providerCall') {
        positions.set(part.id, calls.push(startedByProvider(part, index + 1, startedAt)) - 1)
      } else if (part.type === 'providerResult') {
        const position = positions.get(part.callId)
        if (position !== undefined) calls[position] = endedByProvider(calls[position] as ToolCall, part)
      }
    }
  })
  return runEnded ? calls.map((call) => (call.status === 'pending' ? endedByProvider(call) : call)) : calls
}

/** Copies of what a reply cites and its run has not `cited` before, in order, each under the key that tells repeats. */
export function newSourcesOf({ content }: ModelReplied, cited?: ReadonlyMap<string, Source>): Map<string, Source> {
  const sources = new Map<string, Source>()
  for (const part of content) {
    for (const source of (part.type === 'text' && part.sources) || []) {
      const key = JSON.stringify([source.url, source.title, source.citedText])
      if (!cited?.has(key)) sources.set(key, { ...source })
    }
  }
  return sources
}
