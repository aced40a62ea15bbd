import { AgentError } from '../protocol/errors.js'
import { describeValue, is } from '../protocol/options.js'
import { INTERNAL_PREFIX, isBackground, parentOf } from '../runtime/internal-ids.js'

/** Throws unless `id` can name a session. */
export function checkSessionId(owner: string, id: unknown, hint = ''): void {
  if (is.text.test(id)) return
  throw new AgentError(
    'invalid_config',
    `${owner}: the id must be a string that is not blank, but it is ${describeValue(id)}.${hint}`,
  )
}

/** Throws if `id` names one of the library's own sessions. */
export function checkNotInternal(id: string | undefined): void {
  if (!id?.startsWith(INTERNAL_PREFIX)) return
  const fix = isBackground(id)
    ? `This one is a background sub-agent's, so use its conversation, ${JSON.stringify(parentOf(id))}.`
    : 'Choose another id, and list conversations with agent.sessions(), which leaves these out.'
  throw new AgentError(
    'invalid_input',
    `Sessions whose id starts with "${INTERNAL_PREFIX}" hold the library's own data and take no turns. ${fix}`,
  )
}
