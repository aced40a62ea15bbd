import type { JsonObject } from '../protocol/json.js'
import type { InboxItem } from '../protocol/store.js'
import { bounded, type InboxMessage, type OpenSession } from './open-session.js'
import type { Session } from './session.js'

// Messages and signals for whoever has a session open: directly in this process, and through the store's inbox in another.

const itemOf = (message: InboxMessage): InboxItem => ({
  id: message.request.id,
  type: 'message',
  body: message as unknown as JsonObject,
})

/** Stores a message for the running turn, or else for the next one. */
export async function sendMessage(session: Session, message: InboxMessage): Promise<void> {
  const { store, id = '' } = session
  if (store?.send) await bounded(store.send(id, itemOf(message)))
  session.current?.receive(itemOf(message))
}

/** Stops the running turn, `runId`, and tells all who may get the session next. See `OpenSession.stopIfInterrupted`. */
export async function interrupt(
  session: Session,
  runId: string,
  ahead: Session['line'],
  own: OpenSession,
): Promise<void> {
  for (const open of ahead) if (open) open.precedesInterrupt = true
  const isStopped = stopLocal(session) !== undefined
  if (!session.store?.send) return
  const id = session.stopId + crypto.randomUUID()
  const sending = sendSignal(session, id, { signal: 'stop', runId })
  own.ownSignals.push(id)
  for (const open of [session.current, own]) open?.sending.push(sending)
  // Once the turn is stopped, failing would only lose the message that is to replace it.
  await (isStopped ? sending.catch(() => {}) : sending)
}

/**
 * If work in this process has the session or is about to, aborts it. The promise resolves with `true` at its end, or with
 * `false` as soon as the running turn turns out to be in another process.
 */
export function stopLocal({ opener: open }: Session, task?: string): Promise<boolean> | undefined {
  if (!open || open.waiting) return undefined
  if (!open.closed) open.stop(task)
  const { onClosed, onWaiting } = open
  return new Promise((resolve) => {
    open.onClosed = () => {
      onClosed?.()
      resolve(true)
    }
    open.onWaiting = () => {
      onWaiting?.()
      resolve(false)
    }
  })
}

/** Asks whoever has the session open to stop. With a `task`, only that run stops. */
export async function sendStop(session: Session, task?: string): Promise<void> {
  const local = stopLocal(session, task)
  if (!local) return sendSignal(session, session.stopId, task ? { signal: 'stop', task } : { signal: 'stop' })
  local.then((hasEnded) => (hasEnded ? undefined : sendStop(session, task))).catch(() => {})
}

/** Asks whoever has the session open to publish the reply in progress. */
export async function askForDraft(session: Session): Promise<void> {
  const { current } = session
  if (current) current.watched = true
  else await sendSignal(session, 'watch', { signal: 'watch' })
}

async function sendSignal({ store, id: sessionId = '' }: Session, id: string, body: JsonObject): Promise<void> {
  if (store?.send) await bounded(store.send(sessionId, { id, type: 'signal', body }))
}
