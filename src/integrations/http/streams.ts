import type { Conversation } from '../../agent/conversation.js'
import type { AgentEvent, RunStream } from '../../protocol/events.js'
import type { RunResult } from '../../protocol/result.js'
import type { AttachOptions } from '../../runtime/attach.js'
import { Scope } from '../../support/scope.js'

/** How long a response is held back to learn whether its run was accepted. A turn that is queued can take longer. */
const ACCEPT_WAIT_MS = 5_000

type Step = IteratorResult<AgentEvent, undefined>

const DONE: Step = { done: true, value: undefined }

function reader(next: () => Promise<Step>, leave: () => void, result: () => Promise<RunResult>): RunStream {
  const left = new Scope()
  const abort = (): void => {
    left.stop()
    leave()
  }
  const iterator: AsyncIterator<AgentEvent, undefined> = {
    async next() {
      try {
        return left.stopped ? DONE : await left.race(next())
      } catch (thrown) {
        if (left.stopped) return DONE
        throw thrown
      }
    },
    async return() {
      abort()
      return DONE
    },
  }
  return {
    attached: true,
    abort,
    [Symbol.asyncIterator]: () => iterator,
    get result() {
      return result()
    },
  }
}

/**
 * The same events, in a stream that can be left without stopping the run. It rejects if the call is refused before a
 * run starts, so that the client can get an HTTP status for that.
 */
export async function accepted(stream: RunStream): Promise<RunStream> {
  const events = stream[Symbol.asyncIterator]() as AsyncIterator<AgentEvent, undefined>
  let first: Promise<Step> | undefined = events.next()
  const wait = new Scope()
  wait.stopAfter(ACCEPT_WAIT_MS, () => new Error('The turn is queued.'))
  const step = await Promise.resolve(wait.race(first)).catch(() => undefined)
  wait.close()
  // A stored run that failed is still a run, and has messages.
  if (step?.value?.type === 'runEnd' && !step.value.result.messages.length) await stream.result
  const next = (): Promise<Step> => {
    const taken = first ?? events.next()
    first = undefined
    return taken
  }
  return reader(
    next,
    () => {},
    () => stream.result,
  )
}

/** Follows a run. Whenever the process that ran it has died, `revive` must continue it in this one. */
export function follow(conversation: Conversation, { after, requestId }: AttachOptions, revive: () => void): RunStream {
  let stream: RunStream | undefined
  let left = false

  async function* events(): AsyncGenerator<AgentEvent, undefined> {
    let { state } = await conversation.status()
    let doubted: string | undefined
    for (let again = true; again && !left; ) {
      again = false
      if (state === 'interrupted') revive()
      stream = conversation.attach({ after, requestId })
      for await (const event of stream) {
        if (event.type === 'runEnd' && event.result.stopReason === 'aborted' && event.id !== doubted) {
          // A run whose process died also reads as aborted, and another reader may have revived it already.
          doubted = event.id
          state = (await conversation.status()).state
          again = state === 'interrupted' || state === 'running'
          if (again) break
        }
        after = event.id
        yield event
      }
    }
  }

  const iterator = events()
  const leave = (): void => {
    left = true
    stream?.abort()
  }
  let result: Promise<RunResult> | undefined
  const lastResult = async (): Promise<RunResult> => {
    let ended: RunResult | undefined
    for await (const event of follow(conversation, { after, requestId }, revive))
      if (event.type === 'runEnd') ended = event.result
    return ended ?? conversation.attach({ after, requestId }).result
  }
  return reader(
    () => iterator.next(),
    leave,
    () => {
      result ??= lastResult()
      return result
    },
  )
}
