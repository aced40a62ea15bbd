import type { AssistantPart, ContentPart, Message } from '../protocol/messages.js'
import type { ToolDefinition } from '../protocol/model.js'
import { memoize } from '../support/memo.js'

// These counts are cheap guesses. `budget.ts` corrects them by what the provider reports.

const BEYOND_LATIN_1 = /[\u0100-\uffff]/
const FIRST_IDEOGRAPH = 0x2e80
const TOKENS_PER_MESSAGE = 4
const TOKENS_PER_IMAGE = 1_500
const MOST_TOKENS_PER_DOCUMENT = 50_000

/** About 4 Latin characters to a token, 2 of other alphabets, and 1 of Chinese, Japanese or Korean. */
export function estimateText(text: string): number {
  if (!BEYOND_LATIN_1.test(text)) return Math.ceil(text.length / 4)
  let quarters = 0
  for (let index = 0; index < text.length; index++) {
    const code = text.charCodeAt(index)
    quarters += code < 0x100 ? 1 : code < FIRST_IDEOGRAPH ? 2 : 4
  }
  return Math.ceil(quarters / 4)
}

function estimatePart(part: ContentPart | AssistantPart): number {
  switch (part.type) {
    case 'text':
    case 'reasoning':
      return estimateText(part.text)
    case 'toolCall':
      return TOKENS_PER_MESSAGE + estimateText(part.name + JSON.stringify(part.input))
    case 'providerCall':
    case 'providerResult':
      return Math.ceil(JSON.stringify(part.providerData ?? {}).length / 4)
    case 'image':
      return TOKENS_PER_IMAGE
    case 'audio':
    case 'video':
    case 'document': {
      const bytes = (part.data?.length ?? 0) * 0.75
      if (part.mediaType?.startsWith('text/')) return Math.ceil(bytes / 4)
      return Math.min(MOST_TOKENS_PER_DOCUMENT, TOKENS_PER_IMAGE + Math.ceil(bytes / 100))
    }
  }
}

/** The size of one message. */
export const estimateMessage: (message: Message) => number = memoize((message: Message) => {
  let tokens = TOKENS_PER_MESSAGE
  for (const part of message.content) tokens += estimatePart(part)
  return tokens
})

/** Sums a measure over a list of messages. For a list that only grows, such as a view, it counts just the new ones. */
function runningTotal(measure: (message: Message) => number): (messages: readonly Message[]) => number {
  const tallyOf = memoize((_messages: readonly Message[]) => ({ counted: 0, tokens: 0 }))
  return (messages) => {
    const tally = tallyOf(messages)
    while (tally.counted < messages.length) tally.tokens += measure(messages[tally.counted++] as Message)
    return tally.tokens
  }
}

/** The size of a list of messages. */
export const estimateMessages: (messages: readonly Message[]) => number = runningTotal(estimateMessage)

/** The part of that size that a provider may count very differently, or not at all: media and reasoning. */
export const estimateDoubtful: (messages: readonly Message[]) => number = runningTotal(({ content }) => {
  let tokens = 0
  for (const part of content) if (part.type !== 'text' && part.type !== 'toolCall') tokens += estimatePart(part)
  return tokens
})

const estimateTool = memoize((tool: ToolDefinition) => estimateText(JSON.stringify(tool)))

const estimateTools = memoize((tools: readonly ToolDefinition[]) =>
  tools.reduce((tokens, tool) => tokens + estimateTool(tool), 0),
)

/** The size of all that a request holds beside its messages. */
export function estimatePreamble(system: string | undefined, tools: readonly ToolDefinition[]): number {
  return estimateText(system ?? '') + estimateTools(tools)
}
