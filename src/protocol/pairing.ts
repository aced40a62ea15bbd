import { type Message, type ToolCallPart, type ToolMessage, toolCallsOf } from './messages.js'

const missingResult = (call: ToolCallPart): ToolMessage => ({
  role: 'tool',
  callId: call.id,
  name: call.name,
  content: [{ type: 'text', text: 'No result was recorded for this call. It is unknown whether the tool ran.' }],
  isError: true,
})

const asNote = ({ name, content }: ToolMessage): Message => ({
  role: 'user',
  content: [
    { type: 'text', text: `Output of ${name ? `the tool "${name}"` : 'a tool'}, whose call is not recorded:\n` },
    ...content,
  ],
  origin: 'context',
})

function isPaired(messages: readonly Message[]): boolean {
  for (let index = 0; index < messages.length; ) {
    const message = messages[index++] as Message
    if (message.role === 'tool') return false
    if (message.role === 'user') continue
    for (const part of message.content) {
      if (part.type !== 'toolCall') continue
      const result = messages[index++]
      if (result?.role !== 'tool' || result.callId !== part.id) return false
    }
  }
  return true
}

/**
 * Returns a history in which every call is followed directly by its one result, in call order. A stray result
 * moves to its call, a call with none gets one that says so, and a result with no call is left out, or with
 * `keepOrphans` becomes a note in its place. A history that is already sound is returned as it is.
 */
export function pairToolCalls(messages: readonly Message[], { keepOrphans = false } = {}): readonly Message[] {
  if (isPaired(messages)) return messages
  const slots: (Message | ToolCallPart)[] = []
  const unanswered = new Map<string, number[]>()
  for (const message of messages) {
    if (message.role === 'tool') {
      const slot = unanswered.get(message.callId)?.shift()
      if (slot !== undefined) slots[slot] = message
      else if (keepOrphans) slots.push(asNote(message))
      continue
    }
    const firstCallSlot = slots.push(message)
    if (message.role === 'user') continue
    for (const call of toolCallsOf(message.content)) {
      // Some providers reuse ids from reply to reply: a result belongs to the latest reply that has its id.
      const siblings = unanswered.get(call.id)?.filter((slot) => slot >= firstCallSlot) ?? []
      unanswered.set(call.id, [...siblings, slots.push(call) - 1])
    }
  }
  return slots.map((slot) => ('role' in slot ? slot : missingResult(slot)))
}
