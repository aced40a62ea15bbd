import {
  type Caller,
  type ClientDecisions,
  createHandler,
  eventsOf,
  framesResponse,
  type HandlerOptions,
  HttpError,
  inputFor,
} from '../../entries/http.js'
import { checkOptions, optionRules as is, type RunStream } from '../../index.js'

/** The body of an invocation. */
interface Invocation extends ClientDecisions {
  prompt?: unknown
  sessionId?: string
  requestId?: string
  stop?: boolean
}

const SESSION_HEADER = 'x-amzn-bedrock-agentcore-runtime-session-id'
const REQUEST_HEADER = 'x-amzn-bedrock-agentcore-runtime-request-id'
const RULES = { sessionId: is.text, requestId: is.text, decisions: is.object, answers: is.object, stop: is.boolean }

const frame = (data: object, event = ''): string => `${event && `event: ${event}\n`}data: ${JSON.stringify(data)}\n\n`

/**
 * Serves an agent or a workflow on Amazon Bedrock AgentCore Runtime: `POST /invocations`, and `GET /ping`, which needs no
 * sign-in. The runtime expects it on port 8080.
 */
export function agentCoreHandler<
  Deps = unknown,
  NeedsDeps extends boolean = boolean,
  Known extends string = string,
  Named extends string = string,
>(options: HandlerOptions<Deps, NeedsDeps, Known, Named>): (request: Request) => Promise<Response> {
  let running = 0
  let changedAt = Date.now()
  const count = (change: 1 | -1): void => {
    if (running === 0 || running + change === 0) changedAt = Date.now()
    running += change
  }
  // The runtime ends a session that reports no work, so a run that outlives its response must be counted.
  const waitUntil = (work: Promise<unknown>): void => {
    count(1)
    void work.finally(() => count(-1))
    options.waitUntil?.(work)
  }
  const handle = createHandler(
    { ...options, waitUntil },
    {
      name: 'agentCoreHandler',
      serve: (request, caller) => serve(options as HandlerOptions, request, caller),
      errorResponse: ({ status, code, message }) => Response.json({ error: message, code }, { status }),
    },
  )
  return async (request) => {
    if (request.method !== 'GET' || !new URL(request.url).pathname.endsWith('/ping')) return handle(request)
    const status = running ? 'HealthyBusy' : 'Healthy'
    return Response.json({ status, time_of_last_update: Math.floor(changedAt / 1_000) })
  }
}

async function serve({ agent }: HandlerOptions, request: Request, caller: Caller): Promise<Response> {
  const { method, url, headers } = request
  if (method !== 'POST' || !new URL(url).pathname.endsWith('/invocations')) {
    throw new HttpError(404, 'not_found', 'Use POST /invocations or GET /ping.')
  }
  const { prompt, sessionId, requestId, decisions, answers, stop } = Object(await caller.json(request)) as Invocation
  checkOptions('The body', { sessionId, requestId, decisions, answers, stop }, RULES, 'invalid_input')
  const id = headers.get(SESSION_HEADER) || sessionId
  if (!id)
    throw new HttpError(400, 'invalid_input', `Name the session in the ${SESSION_HEADER} header or as sessionId.`)
  if ([prompt, decisions ?? answers, stop || undefined].filter((given) => given !== undefined).length !== 1) {
    throw new HttpError(400, 'invalid_input', 'The body must have one of: prompt; decisions or answers; stop: true.')
  }
  const session = caller.session(id)
  if (stop) return session.stop().then(() => Response.json({ stopped: true }))

  const options = { requestId: requestId ?? (headers.get(REQUEST_HEADER) || undefined) }
  const input = (): unknown => (typeof prompt === 'string' || 'model' in agent ? inputFor(agent, prompt) : prompt)
  const run = await (prompt === undefined ? session.decide({ decisions, answers }) : session.send(input(), options))
  return headers.get('accept')?.includes('text/event-stream') ? streamed(run, caller) : whole(run, caller)
}

async function whole(run: RunStream, { visible }: Caller): Promise<Response> {
  return Response.json(visible.result(await run.result))
}

function streamed(run: RunStream, { visible }: Caller): Promise<Response> {
  const left = new AbortController()
  return framesResponse(eventsOf(run, left.signal), {
    encode(event) {
      const shown = visible.event(event)
      return shown ? frame(shown) : ''
    },
    fail: (thrown) => frame({ error: visible.error(thrown).message }, 'error'),
    leave: () => left.abort(),
  })
}
