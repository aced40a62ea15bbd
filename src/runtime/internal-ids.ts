import { fingerprint } from '../support/text.js'

/** The ids of sessions in which the library and its extensions keep data that is no conversation. */
export const INTERNAL_PREFIX = 'loopwright:'

/** The same for the sessions of background sub-agents. */
export const BACKGROUND_PREFIX = `${INTERNAL_PREFIX}background:`

/** The same for shared data that a store may drop, as it would an idle conversation. */
export const EXPIRING_PREFIX = `${INTERNAL_PREFIX}expiring:`

/** Whether a session holds data that belongs to no conversation, such as memories or a budget. */
export const isSharedData = (id: string): boolean => id.startsWith(INTERNAL_PREFIX) && !id.startsWith(BACKGROUND_PREFIX)

/** What the session ids of a conversation's background sub-agents start with. */
export const backgroundPrefix = (parentId = ''): string => `${BACKGROUND_PREFIX}${JSON.stringify(parentId)}:`

/** The same for all conversations whose ids start with `prefix`, so without the closing quote and colon. */
export const backgroundPrefixUnder = (prefix: string): string => backgroundPrefix(prefix).slice(0, -2)

/** The conversation that a session of background work belongs to. */
export const parentOf = (id: string): string => JSON.parse(id.slice(BACKGROUND_PREFIX.length, id.lastIndexOf(':')))

/** Whether a session holds a conversation's background work. */
export const isBackground = (id: string | undefined): boolean => id?.startsWith(`${BACKGROUND_PREFIX}"`) === true

/** The id by which an application resumes a session: its own, or for background work that of its conversation, if it has one. */
export const conversationIdOf = (id: string | undefined): string | undefined =>
  id && isBackground(id) ? parentOf(id) || undefined : id

/** The id of the background task that a call starts. */
export const taskIdOf = ({ runId, callId }: { runId: string; callId: string }): string =>
  `task_${fingerprint(`${runId} ${callId}`)}`
