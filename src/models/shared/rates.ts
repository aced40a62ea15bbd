import type { ModelPrice } from '@pydantic/genai-prices'
import type { Pricing } from '../../protocol/usage.js'
import { defined, isRecord } from '../../support/objects.js'

const RATE_NAMES = ['input', 'output', 'cache_read', 'cache_write', 'cache_write_1h']

/** The rates for a request with just over `inputTokens`. */
function ratesAbove(prices: ModelPrice, inputTokens: number): Pricing | undefined {
  const [input, output, cacheRead, cacheWrite, cacheWrite1h] = RATE_NAMES.map((name) => {
    const price = prices[`${name}_mtok`]
    if (typeof price !== 'object') return price
    return price.tiers.findLast((tier) => tier.start <= inputTokens)?.price ?? price.base
  })
  if (input === undefined || output === undefined) return undefined
  return { input, output, ...defined({ cacheRead, cacheWrite, cacheWrite1h }) }
}

/** Converts one entry of `@pydantic/genai-prices`. Returns `undefined` if it has no input and output rates. */
export function toPricing(prices: ModelPrice): Pricing | undefined {
  const base = ratesAbove(prices, 0)
  if (!base) return undefined
  const starts = Object.values(prices).flatMap((price) => (typeof price === 'object' ? price.tiers : []))
  const tiers = [...new Set(starts.map((tier) => tier.start))]
    .sort((a, b) => a - b)
    .map((aboveInputTokens) => ({ aboveInputTokens, ...base, ...ratesAbove(prices, aboveInputTokens) }))
  const perThousandSearches = prices.web_searches_kcount
  return {
    ...base,
    ...(typeof perThousandSearches === 'number' && { webSearch: perThousandSearches / 1000 }),
    ...(tiers.length > 0 && { tiers }),
  }
}

/** The id under which a model is listed. A Bedrock ARN ends with it, and so do Google's longer names for Gemini. */
export const listedId = (modelId: string, providerId?: string): string =>
  providerId === 'google'
    ? modelId.replace(/^(models|google)\//, '')
    : modelId.replace(/^arn:aws[\w-]*:bedrock:[\w-]*:\d*:(foundation-model|inference-profile)\//, '')

/** The service tier that `params` asks for, in the form of OpenAI, Anthropic, Bedrock or an AI SDK provider. */
export function serviceTierOf(params: Record<string, unknown>): string | undefined {
  const byProvider = isRecord(params.providerOptions) ? Object.values(params.providerOptions).filter(isRecord) : []
  for (const { speed, service_tier, serviceTier } of [params, ...byProvider]) {
    const tier = speed === 'fast' ? speed : (service_tier ?? (isRecord(serviceTier) ? serviceTier.type : serviceTier))
    if (typeof tier === 'string') return tier
  }
  return undefined
}
