import { ModelError } from '../protocol/errors.js'
import { endingOf, exhaustedLimit } from '../runtime/limits.js'
import { asAgentError } from '../runtime/middleware.js'
import type { Ending, Run } from '../runtime/run.js'
import type { ActiveAgent } from './active-agent.js'
import { fitterOf } from './context-host.js'
import { ModelCall } from './model-call.js'
import { loadOutputParser, ReplyEvents } from './reply-events.js'

const lastRoundNotice = (form: string): string =>
  `No more tools can be used for this request. Answer the user now in ${form}, from the results above. ` +
  'If part of the request is not done, say so.'

const brokeOffAfter = (tool: string): string =>
  `Your last reply was lost after you called ${tool}, which may have taken effect. Do not call it again unless asked to.`

/**
 * One round: fits the context, calls the model and records its reply. It records none if a limit is reached first.
 * It returns an ending only if the run is stopped in the middle of a reply that someone has been reading.
 */
export async function askModel(run: Run, agent: ActiveAgent): Promise<Ending | undefined> {
  const { state, scope } = run
  const { model } = agent.config
  const isLast = state.rounds.length + 1 >= run.limits.maxRounds && agent.definitions.length > 0
  if (isLast && !state.wasTold('last_round'))
    run.notice('last_round', lastRoundNotice(run.output ? 'the required JSON' : 'plain words'))
  if (exhaustedLimit(run)) return undefined
  const context = fitterOf(run, agent)
  const fitting = context.fit()
  if (fitting) await fitting
  const writing = run.flush()
  if (writing) await writing
  if (exhaustedLimit(run)) return undefined

  const loading = loadOutputParser(run)
  const events = new ReplyEvents(run, agent.outputSchema, loading && (await loading))
  const call = new ModelCall(run, agent, context, events, isLast)
  events.begin(call.round, model.id)
  run.emit({ type: 'modelStart', round: call.round, model: model.id })
  try {
    for (;;) {
      try {
        return void call.record(await call.send())
      } catch (thrown) {
        call.writeOffAnswer()
        if (call.sideEffect) run.notice('interrupted', brokeOffAfter(call.sideEffect))
        const stopped = endingOf(scope)
        if (stopped && events.delivered) return { ...stopped, interrupted: events.delivered }
        if (scope.stopped) throw thrown
        if (thrown instanceof ModelError && exhaustedLimit(run)) return undefined
        if (!call.mayRepeat || exhaustedLimit(run)) throw thrown
        await context.recover(thrown, call.failedModel)
        call.startOver(asAgentError(thrown), model, 0)
      }
    }
  } finally {
    events.discard()
  }
}
