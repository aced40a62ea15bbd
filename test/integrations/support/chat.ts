import { AbstractChat } from 'ai'

/** The client behind `useChat`, with plain state in place of React's. */
export class Chat extends AbstractChat {
  constructor(options) {
    const state = {
      status: 'ready',
      messages: options.messages ?? [],
      pushMessage: (message) => state.messages.push(structuredClone(message)),
      popMessage: () => state.messages.pop(),
      replaceMessage: (index, message) => state.messages.splice(index, 1, structuredClone(message)),
      snapshot: (value) => structuredClone(value),
    }
    super({ ...options, state })
  }
}

/** The parts of the last message, one line each. */
export const outline = (chat) =>
  chat.lastMessage.parts.flatMap(({ type, text, state }) => (type === 'step-start' ? [] : (text ?? `${type} ${state}`)))
