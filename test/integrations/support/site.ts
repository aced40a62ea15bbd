import {
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses,
  lastAssistantMessageIsCompleteWithToolCalls,
  validateUIMessages,
} from 'ai'
import { chatHandler } from 'loopwright/ai-sdk'
import { userSessions } from 'loopwright/http'
import { expect, vi } from 'vitest'
import { Chat, outline } from './chat.js'
import { serve } from './http.js'

export const eventually = (check) => vi.waitFor(check, { timeout: 30_000, interval: 10 })
export const settlesOn = (chat, lines) =>
  eventually(() => expect([chat.status, chat.error, outline(chat)]).toEqual(['ready', undefined, lines]))
export const partOf = (chat, name) => chat.lastMessage.parts.findLast(({ type }) => type === `tool-${name}`)
export const textsOf = (messages) => messages.map(({ parts }) => parts.map(({ text = '' }) => text).join(''))

/** A server on loopback, and pages for the chat `c/1` that are set up as the docs say. */
export async function site(agent, options = {}) {
  const authenticate = ({ headers }) => headers.get('user') && { userId: headers.get('user') }
  const handler = chatHandler({ agent, authenticate, onError() {}, ...options })
  const posts = []
  const { url } = await serve((request) => {
    if (request.method === 'POST') posts.push(request.url)
    return handler(request)
  })
  const call = (method, path, user = 'ann', body) =>
    fetch(url + path, { method, headers: { user }, body: body && JSON.stringify(body) })
  const load = async (query = '') => (await call('GET', `/c%2F1/messages${query}`)).json()
  const page = (more = {}, user = 'ann') =>
    new Chat({
      id: 'c/1',
      transport: new DefaultChatTransport({ api: url, headers: { user } }),
      sendAutomaticallyWhen: (state) =>
        lastAssistantMessageIsCompleteWithApprovalResponses(state) ||
        lastAssistantMessageIsCompleteWithToolCalls(state),
      ...more,
    })
  const reload = async (more = {}) => page({ messages: await validateUIMessages(await load()), ...more })
  return { url, call, load, page, reload, posts, stored: userSessions(agent, 'ann').session('c/1') }
}

/** What a page renders of its messages. */
export const rendered = ({ messages }) =>
  messages.map(({ id, role, metadata, parts }) => [
    [id, role, metadata],
    ...parts.map(({ type, text, state, input, output, url, data }) => [type, text, state, input, output, url, data]),
  ])
