import { AgentError } from '../protocol/errors.js'
import type { RunResult } from '../protocol/result.js'
import { contextOf } from './branches.js'
import { closeRun, MAX_RESTARTS } from './close.js'
import { failedWith } from './drive.js'
import { Listeners } from './listeners.js'
import type { OpenSession } from './open-session.js'
import type { Run } from './run.js'
import type { ConversationSetup } from './setup.js'
import { activeAgentIn, ownerOf, setOthersAside } from './turn.js'

/** The crashes in a row after which a run fails. A call and then its `recover` reach their own limit first. */
const MAX_CRASHES = MAX_RESTARTS + 3

/**
 * Does a call's work on a session in which a dead process left a run or a message. Any user code may be what killed it, so
 * the attempt is stored before that code runs. After too many, the run fails instead, and `work` is told which.
 */
export async function afterCrash(
  setup: ConversationSetup,
  open: OpenSession,
  work: (failed?: Run) => Promise<RunResult>,
): Promise<RunResult> {
  const { crashes } = open.log
  if (crashes + 1 >= MAX_CRASHES) return work(await failRun(setup, open))
  open.record({ type: 'crashed', at: Date.now(), count: crashes + 1 })
  await open.flush()
  try {
    return await work()
  } finally {
    // A call that was refused has made no progress, but its process has lived.
    if (open.log.crashes) open.record({ type: 'crashed', at: Date.now(), count: crashes })
  }
}

/** Fails the crashed run, or else a new one for the first message in the inbox, without its hooks, tools or listeners. */
async function failRun(setup: ConversationSetup, open: OpenSession): Promise<Run> {
  const { log, messages } = open
  const context = contextOf({ ...setup, listeners: new Listeners() }, open)
  if (messages[0] && !log.latest?.active) {
    await setOthersAside(context, {})
    const start = { runId: crypto.randomUUID(), activeAgent: activeAgentIn(log, setup.program), ...ownerOf(context) }
    context.record({ type: 'turnStarted', ...start, ...messages[0] })
  }
  const run = context.relative(log.latest?.root ?? context.state, { foreign: true })
  const message =
    `The process stopped ${MAX_CRASHES} times in a row in this run, with no progress. A hook, schema, listener or ` +
    "workflow's code may be killing it. Fix that, then call resume()."
  const closing = { reason: 'The run stopped (failed) before the tool ran.', keepWaits: true }
  await closeRun(run, closing, failedWith(new AgentError('crash_loop', message)))
  await open.flush()
  return run
}
