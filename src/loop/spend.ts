import { AgentError } from '../protocol/errors.js'
import type { Model } from '../protocol/model.js'
import { costOf, type Spend, type Usage, usageOf } from '../protocol/usage.js'
import type { Run } from '../runtime/run.js'
import { candidatesOf, type Failure } from './call-model.js'

/** What one call used. Its cost is unknown without a price, and also when the provider reported no usage. */
export function spendOf(model: Model, counts: Partial<Usage> | undefined): Spend {
  const usage = usageOf(counts ?? {})
  return { usage, costUsd: usage.inputTokens + usage.outputTokens > 0 ? costOf(usage, model.pricing) : undefined }
}

/** Records an attempt that brought no usable reply, with whatever it was billed. */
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
export function checkPriced(model: Model, run: Pick<Run, 'limits' | 'parent'>): Promise<void> | undefined {
  if (run.limits.maxCostUsd === Infinity) return run.parent && checkPriced(model, run.parent)
  return model.ready?.()?.then(() => requirePrice(model)) ?? requirePrice(model)
}

function requirePrice(model: Model): undefined {
  const lacksPrice = ({ pricing }: Model): boolean =>
    !Number.isFinite(pricing?.input) || !Number.isFinite(pricing?.output)
  const unpriced = candidatesOf(model).find(lacksPrice)
  if (!unpriced) return
  throw new AgentError(
    'invalid_config',
    `limits.maxCostUsd needs a price for ${unpriced.id}. Give the model pricing: { input, output }, in USD per ` +
      "million tokens, or look it up with 'loopwright/pricing'.",
  )
}
