import type { Pricing } from '../../protocol/usage.js'
import { claudeVersion, isGemini3OrLater } from './families.js'
import { listedId, toPricing } from './rates.js'
import { recent } from './recent.js'

type PriceData = typeof import('@pydantic/genai-prices')

/** Who bills for a model: a provider's id in the price data, or the server's base URL. */
export type Seller = { providerId: string } | { providerApiUrl: string }

/** What the price data says about a model. */
export interface Listing {
  contextWindow?: number
  pricing?: Pricing
}

/** Some prices depend on the time of day, and change on the hour or the half hour. */
const PRICE_PERIOD_MS = 1_800_000
/** Models whose weights are not published. Any server only relays them, so their window is the maker's. */
const CLOSED_MODEL = /^(?:[\w-]+\/)?(claude-|gpt-(?:4[o.]|[5-9])|o[1-9]|gemini-|grok-)/
const OPEN_WEIGHTS = /gpt-oss/
const PREMIUM_TIER = /^(priority|fast|ultrafast)$/

let data: PriceData | undefined
let loading: Promise<void> | undefined
let settled = false
const listings = new Map<string, Listing>()

/** Loads the price data, which is a megabyte of code. Returns `undefined` once that is done. It never rejects. */
export function loadCatalog(): Promise<void> | undefined {
  if (settled) return undefined
  loading ??= import('@pydantic/genai-prices')
    .then((loaded) => {
      data = loaded
    })
    // A bundle may leave the package out. Prices are then unknown, which must not fail a reply that was paid for.
    .catch(() => {})
    .finally(() => {
      settled = true
    })
  return loading
}

function findListing(prices: PriceData, modelId: string, seller: Seller, serviceTier?: string): Listing {
  const provider = prices.findProvider(seller)
  // The data matches names loosely, so that a server called `openai-compatible` would be taken for OpenAI.
  const isSeller = provider && (!('providerId' in seller) || provider.id === seller.providerId)
  // OpenAI lists its open models, but serves none of them.
  const isServed = isSeller && !(provider.id === 'openai' && OPEN_WEIGHTS.test(modelId))
  const priceAt = (tier?: string): ReturnType<PriceData['calcPrice']> => {
    const priceContext = tier ? { service_tier: tier } : undefined
    return isServed ? prices.calcPrice({}, listedId(modelId, provider.id), { provider, priceContext }) : null
  }
  const sold = priceAt(serviceTier)
  const pricing = sold ? toPricing(sold.model_price) : undefined
  // For a tier that it does not list, the data returns the standard price, which would be too low for these.
  const isUnlistedTier =
    PREMIUM_TIER.test(serviceTier ?? '') && pricing?.input === toPricing(priceAt()?.model_price ?? {})?.input
  const made = CLOSED_MODEL.test(modelId) ? prices.calcPrice({}, modelId.slice(modelId.indexOf('/') + 1)) : null
  return {
    contextWindow: sold?.model.context_window ?? made?.model.context_window,
    pricing: isUnlistedTier ? undefined : pricing,
  }
}

/** A model's window and current price, or `undefined` until the data is loaded. Only a listed seller has prices. */
export function lookUp(modelId: string, seller: () => Seller, serviceTier?: string): Listing | undefined {
  const prices = data
  if (!prices) return undefined
  const who = seller()
  const key = JSON.stringify([modelId, who, serviceTier, Math.floor(Date.now() / PRICE_PERIOD_MS)])
  return recent(listings, key, () => findListing(prices, modelId, who, serviceTier))
}

/** The window of Claude, Gemini or GPT by its version. The price data lacks it for new models, and for Gemini Pro. */
export function familyWindow(modelId: string): number | undefined {
  if (/gpt-[6-9]/.test(modelId)) return 1_050_000
  const isLongGemini = modelId.includes('gemini-2.5') || isGemini3OrLater(modelId)
  if (isLongGemini && !/image|tts|live|audio|computer/.test(modelId)) return 1_048_576
  if (!modelId.includes('claude')) return undefined
  return claudeVersion(modelId) >= 4.6 ? 1_000_000 : 200_000
}

/** The longest reply that a Claude model can write. The price data has no output limits. */
export function claudeOutputLimit(modelId: string): number | undefined {
  const version = claudeVersion(modelId)
  if (version === 0) return undefined
  if (version >= 4.6) return 128_000
  if (version >= 3.7) return version < 4.5 && modelId.includes('opus') ? 32_000 : 64_000
  return version >= 3.5 ? 8192 : 4096
}
