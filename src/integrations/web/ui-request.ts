import { AgentError } from '../../protocol/errors.js'
import { toContent, USER_DECIDES } from '../../protocol/input.js'
import type { ContentPart } from '../../protocol/messages.js'
import { checkOptions } from '../../protocol/options.js'
import type { Decision } from '../../protocol/tool.js'
import { isRecord } from '../../support/objects.js'
import { fingerprint } from '../../support/text.js'
import { type ApprovalOptions, mayDecideBy, USER_APPROVES_RULE } from './user-approves.js'

/** What a chat client asks for: a turn, for `stream`, or decisions and answers, for `resumeStream`. */
export type UIRequest =
  | { input: ContentPart[]; requestId: string | undefined; decisions?: undefined; answers?: undefined }
  | { decisions: Record<string, Decision>; answers?: Record<string, unknown>; input?: undefined; requestId?: undefined }

type Part = Record<string, unknown>

/** The message that a request is about. */
export interface PostedMessage {
  id: unknown
  role: 'user' | 'assistant'
  parts: Part[]
}

const refuse = (problem: string): AgentError =>
  new AgentError('invalid_input', `The chat request is invalid: ${problem}`)

/**
 * Reads the JSON body that `useChat` posts. Only its last message counts: the history is the session's own, so a
 * client cannot rewrite it, nor change the arguments of a call that it approves. A bad body throws `invalid_input`.
 * A turn that is given this `input` denies the pending calls that are the user's to decide, unless you pass
 * `denyPending: false`. A resume that is given these `decisions` or `answers` refuses any other call.
 */
export function fromUIRequest(body: unknown, options: ApprovalOptions = {}): UIRequest {
  checkOptions('fromUIRequest', options, { userApproves: USER_APPROVES_RULE })
  const mark = { value: mayDecideBy(options.userApproves) }
  const message = postedMessage(body)
  if (message.role === 'assistant') {
    const replies = repliesIn(message, isMarkedAsQuestion)
    for (const values of Object.values(replies)) Object.defineProperty(values, USER_DECIDES, mark)
    return replies
  }
  const input = Object.defineProperty(inputOf(message), USER_DECIDES, mark)
  // An edited message keeps its id, and is a new turn.
  const key = JSON.stringify([(body as Part).id, message.id, input])
  return { input, requestId: typeof message.id === 'string' ? fingerprint(key) : undefined }
}

/** The last message, or the earlier one of the assistant in which the user has answered an approval. */
export function postedMessage(body: unknown): PostedMessage {
  const { messages, messageId, trigger, message: single } = isRecord(body) ? body : {}
  const all = Array.isArray(messages) ? messages.filter(isRecord) : []
  const isAnswered = ({ id, role }: Part): boolean => role === 'assistant' && id === messageId
  const message =
    single ?? (trigger === 'submit-message' && messageId ? all.findLast(isAnswered) : undefined) ?? all.at(-1)
  if (!isRecord(message) || !Array.isArray(message.parts)) {
    throw refuse('expected the parsed body that useChat posts, with messages that have parts.')
  }
  const { id, role, parts } = message
  if (role !== 'user' && role !== 'assistant')
    throw refuse('the last message must come from the user, or answer an approval.')
  if (role === 'assistant' && trigger === 'regenerate-message')
    throw refuse("only a reply to a user's message can be regenerated. Regenerate the reply before this one.")
  return { id, role, parts: parts.filter(isRecord) }
}

/** The text and files of a user's message. */
export function inputOf({ parts }: PostedMessage): ContentPart[] {
  const input = toContent(parts.flatMap(toInputPart))
  if (!input.length) throw refuse('the message has no text and no file.')
  return input
}

function toInputPart({ type, text, url, mediaType, filename }: Part): object[] {
  if (type === 'text') return typeof text === 'string' && !text.trim() ? [] : [{ type, text }]
  if (type !== 'file') return []
  // The provider would fetch an address with this server's rights.
  if (typeof url !== 'string' || !url.startsWith('data:')) {
    throw refuse('a file must come as a data: URL.')
  }
  const kind = /^(image|audio|video)\//i.exec(String(mediaType))?.[1]?.toLowerCase() ?? 'document'
  return [{ type: kind, url, mediaType, name: filename }]
}

/** `UIMessageWriter` puts this mark on the calls that the page is to answer. */
export function isMarkedAsQuestion({ callProviderMetadata: marks }: Part): boolean {
  return isRecord(marks) && isRecord(marks.loopwright) && marks.loopwright.kind === 'answer'
}

/** What the user has decided and answered in a message. A browser tool that failed is denied, with its error as the reason. */
export function repliesIn(
  { parts }: PostedMessage,
  isQuestion: (part: Part) => boolean,
): UIRequest & { decisions: object } {
  const decisions = new Map<string, Decision>()
  const answers = new Map<string, unknown>()
  const lastStep = parts.findLastIndex(({ type }) => type === 'step-start')
  for (const [index, part] of parts.entries()) {
    const { state, approval, toolCallId, output, errorText } = part
    if (state === 'approval-responded') {
      const { id, approved, reason } = isRecord(approval) ? approval : {}
      if (typeof id !== 'string' || typeof approved !== 'boolean') {
        throw refuse('an approval must have an id, and approved: true or false.')
      }
      decisions.set(id, { approved, reason: reasonOf(reason) })
    } else if (index > lastStep && typeof toolCallId === 'string' && isQuestion(part)) {
      if (state === 'output-available') answers.set(toolCallId, output)
      if (state === 'output-error') decisions.set(toolCallId, { approved: false, reason: reasonOf(errorText) })
    }
  }
  if (!decisions.size && !answers.size)
    throw refuse("the last message is the assistant's, and answers no approval or question.")
  return { decisions: Object.fromEntries(decisions), ...(answers.size && { answers: Object.fromEntries(answers) }) }
}

const reasonOf = (value: unknown): string | undefined => (typeof value === 'string' ? value : undefined)
