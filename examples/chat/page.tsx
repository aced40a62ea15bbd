import { Chat as ChatClient, type UseChatHelpers, useChat } from '@ai-sdk/react'
import {
  DefaultChatTransport,
  getToolName,
  isToolUIPart,
  lastAssistantMessageIsCompleteWithApprovalResponses,
  lastAssistantMessageIsCompleteWithToolCalls,
  type UIMessage,
} from 'ai'
import type { ChatMetadata } from 'loopwright/ai-sdk'
import { useEffect, useState } from 'react'
import { createRoot } from 'react-dom/client'

type Message = UIMessage<ChatMetadata>
type Chat = UseChatHelpers<Message>

const API = '/api/chat'
const RECONNECT_MS = 1_000
const STATES: Record<string, string> = {
  'input-available': 'working…',
  'approval-responded': 'working…',
  'output-available': 'done',
  'output-denied': 'denied',
}

const id = new URLSearchParams(location.search).get('chat') ?? crypto.randomUUID()
history.replaceState(null, '', `?chat=${encodeURIComponent(id)}`)
const urlOf = (chatId: string): string => `${API}/${encodeURIComponent(chatId)}`

// With `latest`, a run that ends while the page is loading or offline still arrives.
const transport = new DefaultChatTransport<Message>({
  api: API,
  prepareReconnectToStreamRequest: () => ({ api: `${urlOf(id)}/stream?latest` }),
})

/** With these options, the server refuses to remove messages that another tab has added since. */
const showing = ({ messages }: { messages: Message[] }) => ({
  body: { shownIds: messages.map((message) => message.id) },
})

/** A message with no reply may never have arrived, or have been queued in a server that died. With `resend`, it is no edit. */
const reconnect = (client: ChatClient<Message>): Promise<void> =>
  client.lastMessage?.role === 'user'
    ? client.sendMessage(undefined, { body: { ...showing(client).body, resend: true } })
    : client.resumeStream()

function openChat(messages: Message[]): ChatClient<Message> {
  const client: ChatClient<Message> = new ChatClient({
    id,
    messages,
    transport,
    sendAutomaticallyWhen: (state) =>
      lastAssistantMessageIsCompleteWithApprovalResponses(state) || lastAssistantMessageIsCompleteWithToolCalls(state),
    onToolCall({ toolCall: { toolName: tool, toolCallId } }) {
      if (tool !== 'get_time_zone') return
      void client.addToolOutput({ tool, toolCallId, output: Intl.DateTimeFormat().resolvedOptions().timeZone })
    },
  })
  return client
}

function App({ client }: { client: ChatClient<Message> }) {
  // Given a transport in place of a client, version 3 of useChat would add a resumed reply to the part that it has.
  const chat = useChat({ chat: client })
  // The resumed stream replaces the last message, and would overwrite an answer that was given before it ends.
  const [isCaughtUp, setCaughtUp] = useState(false)
  useEffect(() => void client.resumeStream().finally(() => setCaughtUp(true)), [client])
  // A lost connection is a TypeError. The run continues, or is taken over by the server that answers next.
  const isOffline = chat.error instanceof TypeError
  useEffect(() => {
    const timer = chat.error instanceof TypeError ? setTimeout(reconnect, RECONNECT_MS, client) : undefined
    return () => clearTimeout(timer)
  }, [chat.error, client])
  // A run that failed says so in its reply.
  const isErrorShown = chat.messages.at(-1)?.metadata?.stopReason === 'failed'
  // The server reads only the last message, so no other may follow one that has yet to be sent again.
  const isUnsent = isOffline && chat.messages.at(-1)?.role === 'user'
  const isBusy = !isCaughtUp || isUnsent || chat.status === 'submitted' || chat.status === 'streaming'

  return (
    <>
      <ChatList isBusy={isBusy} />
      <main>
        <div role="log">
          {chat.messages.map((message) => (
            <MessageView key={message.id} chat={chat} message={message} isBusy={isBusy} />
          ))}
        </div>
        {chat.error && (isOffline || !isErrorShown) && (
          <p role="alert">{isOffline ? 'Reconnecting…' : chat.error.message}</p>
        )}
        {isBusy ? (
          <button type="button" onClick={() => fetch(`${urlOf(id)}/stop`, { method: 'POST' })}>
            Stop
          </button>
        ) : (
          <TextForm label="Message" action="Send" onText={(text) => chat.sendMessage({ text })} />
        )}
      </main>
    </>
  )
}

function MessageView({ chat, message, isBusy }: { chat: Chat; message: Message; isBusy: boolean }) {
  const [isEditing, setEditing] = useState(false)
  const { id: messageId, role, parts, metadata } = message
  const edit = (text: string): void => {
    setEditing(false)
    void chat.sendMessage({ text, messageId }, showing(chat))
  }
  const act = (): void => (role === 'user' ? setEditing(true) : void chat.regenerate({ messageId, ...showing(chat) }))
  // A new message denies what the one before it had asked.
  const isOpen = !isBusy && message === chat.messages.at(-1)
  const text = parts.map((part) => (part.type === 'text' ? part.text : '')).join('')
  return (
    <article className={role}>
      {isEditing ? (
        <TextForm label="Edited message" action="Save" initial={text} onText={edit} />
      ) : (
        // biome-ignore lint/suspicious/noArrayIndexKey: parts are only ever added at the end
        parts.map((part, index) => <PartView key={index} chat={chat} part={part} isOpen={isOpen} />)
      )}
      {metadata?.stopReason === 'aborted' && <p>(Stopped)</p>}
      {!isBusy && !isEditing && (
        <button type="button" className="quiet" onClick={act}>
          {role === 'user' ? 'Edit' : 'Regenerate'}
        </button>
      )}
    </article>
  )
}

function PartView({ chat, part, isOpen }: { chat: Chat; part: Message['parts'][number]; isOpen: boolean }) {
  if (part.type === 'text') return part.providerMetadata?.loopwright?.discarded ? null : <p>{part.text}</p>
  if (!isToolUIPart(part)) return null
  const tool = getToolName(part)
  const { question, orderId } = (part.input ?? {}) as { question?: string; orderId?: string }
  const label = question ?? (orderId ? `Refund ${orderId}` : 'Time zone')
  if (part.state === 'approval-requested' && isOpen) {
    const decide = (approved: boolean) => () => chat.addToolApprovalResponse({ id: part.approval.id, approved })
    return (
      <div className="call">
        {label}?{' '}
        <button type="button" onClick={decide(true)}>
          Approve
        </button>{' '}
        <button type="button" onClick={decide(false)}>
          Deny
        </button>
      </div>
    )
  }
  if (question && part.state === 'input-available' && isOpen) {
    const answer = (output: string) => chat.addToolOutput({ tool, toolCallId: part.toolCallId, output })
    return (
      <div className="call">
        <TextForm label={question} action="Answer" onText={answer} />
      </div>
    )
  }
  return (
    <div className="call">
      {label} — {String(part.output ?? part.errorText ?? STATES[part.state] ?? '')}
    </div>
  )
}

function TextForm(props: { label: string; action: string; initial?: string; onText(text: string): unknown }) {
  const submit = (form: FormData): void => void props.onText(String(form.get('text')))
  return (
    <form action={submit}>
      <input name="text" required aria-label={props.label} placeholder={props.label} defaultValue={props.initial} />
      <button type="submit">{props.action}</button>
    </form>
  )
}

function ChatList({ isBusy }: { isBusy: boolean }) {
  const [chats, setChats] = useState<{ id: string; title: string }[]>([])
  useEffect(() => {
    if (isBusy && chats.length) return
    fetch(API)
      .then(async (response) => response.ok && setChats((await response.json()).chats))
      .catch(console.warn)
  }, [isBusy, chats.length])
  const remove = async (chatId: string): Promise<void> => {
    await fetch(urlOf(chatId), { method: 'DELETE' })
    location.assign('/')
  }
  return (
    <nav>
      <a href="/">New chat</a>
      {chats.map((chat) => (
        <div key={chat.id}>
          <a href={`?chat=${encodeURIComponent(chat.id)}`} aria-current={chat.id === id}>
            {chat.title}
          </a>
          <button type="button" className="quiet" aria-label={`Delete ${chat.title}`} onClick={() => remove(chat.id)}>
            ✕
          </button>
        </div>
      ))}
    </nav>
  )
}

const stored = await fetch(`${urlOf(id)}/messages`)
const root = createRoot(document.getElementById('root') as HTMLElement)
if (stored.ok || stored.status === 404)
  root.render(<App client={openChat(stored.ok ? (await stored.json()).messages : [])} />)
else root.render(<p role="alert">This chat could not be loaded. Reload the page.</p>)
