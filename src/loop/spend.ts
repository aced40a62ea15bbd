import type { RequestSetup } from '../context/sizes.js'
import { estimateMessage, estimatePreamble, tallyOf } from '../context/tokens.js'
import { AgentError } from '../protocol/errors.js'
import type { Charge } from '../protocol/middleware.js'
import type { Model } from '../protocol/model.js'
import { costOf, type Spend, type Usage, usageOf } from '../protocol/usage.js'
import type { Run } from '../runtime/run.js'
import { memoize } from '../support/memo.js'
import { type Answer, candidatesOf, type Failure } from './attempts.js'

/** What one call used. Its cost is unknown without a price, and also when the provider reported no usage. */
export function spendOf(model: Model, counts: Partial<Usage> | undefined): Spend {
  const usage = usageOf(counts ?? {})
  return { usage, costUsd: usage.inputTokens + usage.outputTokens > 0 ? costOf(usage, model.pricing) : undefined }
}

/** An estimate of what a reply used, for a provider that reports nothing. */
export function estimateUse({ model, response }: Answer, inputTokens: number): Charge {
  const outputTokens = estimateMessage({ role: 'assistant', content: response.content })
  const costUsd = costOf(usageOf({ inputTokens, outputTokens }), model.pricing) ?? 0
  return { tokens: inputTokens + outputTokens, costUsd }
}

/** Records a failed attempt, with whatever it was billed. */
export function recordFailure(run: Run, { model, error, startedAt, durationMs }: Failure): void {
  const { code, message, usage } = error
  run.record({
    type: 'modelFailed',
    model: model.id,
    error: { code, message },
    ...spendOf(model, usage),
    startedAt,
    durationMs,
  })
}

/** Throws if a cost limit is in force and this model has no price. Returns a promise while the price is loading. */
export function checkPriced(
  model: Model,
  run: Pick<Run, 'limits' | 'parent'> & Partial<Pick<Run, 'meters'>>,
): Promise<void> | undefined {
  const needsPrice = run.limits.maxCostUsd < Infinity || run.meters?.some((meter) => meter.needsPrice)
  if (!needsPrice) return run.parent && checkPriced(model, run.parent)
  return model.ready?.()?.then(() => requirePrice(model)) ?? requirePrice(model)
}

function requirePrice(model: Model): undefined {
  const lacksPrice = ({ pricing }: Model): boolean =>
    !Number.isFinite(pricing?.input) || !Number.isFinite(pricing?.output)
  const unpriced = candidatesOf(model).find(lacksPrice)
  if (!unpriced) return
  throw new AgentError(
    'invalid_config',
    `maxCostUsd needs a price for ${unpriced.id}. Give the model pricing: { input, output }, in USD per ` +
      "million tokens, or look it up with 'loopwright/pricing'.",
  )
}

/** The output that a round is taken to need when its model names no limit. */
const ASSUMED_OUTPUT_TOKENS = 8_192

/** Does one round once every shared limit has room for it. */
export async function withReservation<Value>(
  run: Run,
  { model, system, tools }: RequestSetup,
  round: () => Promise<Value>,
): Promise<Value> {
  const { maxOutputTokens: outputTokens = ASSUMED_OUTPUT_TOKENS, pricing } = model
  const inputTokens = estimatePreamble(system, tools) + tallyOf(run.state.transcript.context).tokens
  const estimate = {
    tokens: inputTokens + outputTokens,
    costUsd: costOf(usageOf({ inputTokens, outputTokens }), pricing) ?? 0,
  }
  const releases: (() => void | Promise<void>)[] = []
  try {
    // Every run takes its reservations in the same order, so that no two wait for each other.
    for (const meter of run.meters.toSorted((first, second) => rankOf(first) - rankOf(second))) {
      releases.push(await meter.reserve(estimate, run.scope.signal))
    }
    return await round()
  } finally {
    const storing = releases.flatMap((release) => release() ?? [])
    // The reply that was paid for is written meanwhile, so that a crash during this wait does not lose it.
    if (storing.length) await Promise.allSettled([run.flush(), run.scope.race(Promise.all(storing))])
  }
}

let meterCount = 0
const rankOf = memoize((_meter: object) => ++meterCount)
