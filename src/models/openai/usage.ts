import type { Usage } from '../../protocol/usage.js'

type InputDetails = { cached_tokens?: number; cache_write_tokens?: number } | null
type OutputDetails = { reasoning_tokens?: number } | null

/** Token counts in the formats of Responses, Chat Completions and compatible servers. */
export interface WireUsage {
  input_tokens?: number
  output_tokens?: number
  prompt_tokens?: number
  completion_tokens?: number
  total_tokens?: number
  input_tokens_details?: InputDetails
  prompt_tokens_details?: InputDetails
  prompt_token_details?: InputDetails
  output_tokens_details?: OutputDetails
  completion_tokens_details?: OutputDetails
  prompt_cache_hit_tokens?: number
  cached_tokens?: number
  num_cached_tokens?: number
  cache_read_input_tokens?: number
  cache_creation_input_tokens?: number
  reasoning_tokens?: number
  server_tool_use?: { web_search_requests?: number } | null
  num_search_queries?: number
}

/** Normalizes usage, so that input includes cached tokens and output includes reasoning. */
export function toUsage(usage: WireUsage): Usage {
  const details = usage.prompt_tokens_details ?? usage.prompt_token_details ?? usage.input_tokens_details
  const cacheReadTokens =
    details?.cached_tokens ||
    usage.prompt_cache_hit_tokens ||
    usage.cached_tokens ||
    usage.num_cached_tokens ||
    usage.cache_read_input_tokens ||
    0
  const cacheWriteTokens = details?.cache_write_tokens || usage.cache_creation_input_tokens || 0
  const outputDetails = usage.completion_tokens_details ?? usage.output_tokens_details
  const reasoningTokens = outputDetails?.reasoning_tokens || usage.reasoning_tokens || 0
  const prompt = usage.prompt_tokens || usage.input_tokens || 0
  const completion = usage.completion_tokens || usage.output_tokens || 0
  const total = usage.total_tokens || 0
  // Some servers leave the cache out of the prompt, or the reasoning out of the completion. The sums show it.
  const cached = cacheReadTokens + cacheWriteTokens
  const cacheApart = cached > prompt || (cached !== reasoningTokens && total === prompt + cached + completion)
  const inputTokens = cacheApart ? prompt + cached : prompt
  const outputTokens = Math.max(
    reasoningTokens > completion ? completion + reasoningTokens : completion,
    total - inputTokens,
  )
  const webSearches = usage.server_tool_use?.web_search_requests ?? usage.num_search_queries
  return { inputTokens, outputTokens, cacheReadTokens, cacheWriteTokens, reasoningTokens, webSearches }
}
