import type { ModelRequest } from '../../protocol/model.js'
import { withoutQuoted } from './echo.js'
import type { Failure } from './failure.js'

const OVERFLOW = new RegExp(
  [
    'context_length_exceeded|exceed_context_size|model_context_window_exceeded|request_too_large',
    'ContextWindowExceeded|context (window|length|size) (has been )?exceed|context shift is disabled',
    'maximum (context|prompt) length|maximum allowed input length|context length is only',
    "exceeds? (the )?(available |model's )?context (window|limit|size|length)",
    "(longer|greater) than the (model's )?context length",
    '(prompt|input) (is )?too long|prompt exceeds max length|too many total text bytes',
    'input tokens exceed|token count.{0,30} exceeds the (maximum|limit)|exceeded model token limit',
    'reduce the length of the messages|range of input length should be|parameter=input_tokens',
    'longer than the maximum model length|tokens\\) exceeds the maximum allowed length|context length of only',
    '`inputs` (tokens \\+ `max_new_tokens` must be|must have less than)|cannot truncate prompt with n_keep',
    // vLLM subtracts the prompt from the window to get the default output limit.
    'max_tokens must be at least 1, got -',
    'no user query found in messages|"code":"?1261\\b',
  ].join('|'),
  'i',
)

/** Proxies wrap these in their overflow error, but a shorter history would not help. */
const LOOK_ALIKE = /string too long|string_above_max_length/i

const patterns = (...sources: string[]): RegExp[] =>
  sources.map((source) => new RegExp(source.replace('#', '(\\d{1,12}(?:,\\d{3}){0,3})'), 'i'))

const WINDOW = patterns(
  '"n_ctx":#',
  '(?:context|max(?:imum)? (?:allowed )?(?:prompt|input)) (?:length|size|window)(?: is only| is| of only| of)? \\(?#',
  'tokens > # maximum',
  'context limit: \\d+ \\+ \\d+ > #',
  'with # maximum context length',
  '(?:configured limit of|exceeds the limit of|model token limit:|tokens allowed) \\(?#',
  '(?:maximum model length of|maximum allowed length|>= n_ctx|`max_new_tokens` must be <=|must have less than) \\(?#',
  'input length should be \\[\\d+, ?#',
)

const INPUT = patterns(
  '"n_prompt_tokens":#',
  '\\b# (?:tokens )?(?:in the messages|in your prompt|from the input messages|of text input|input tokens)',
  'too long: # tokens',
  '(?:input|prompt) length \\(?#\\)? exceeds',
  'context limit: # \\+',
  'Given: # `inputs` tokens',
  '(?:resulted in|request contains|prompt contains|token count of) #',
  '(?:token count|the input|request) \\(#',
)

function firstNumber(text: string, candidates: RegExp[]): number | undefined {
  const digits = candidates.map((pattern) => pattern.exec(text)?.[1]).find(Boolean)
  return digits ? Number(digits.replaceAll(',', '')) : undefined
}

/** The sizes that an overflow error names. */
export interface Overflow {
  contextWindow?: number
  inputTokens?: number
}

/** Parses a context overflow from a failure. Only the provider's own words count, not text quoted from the request. */
export function readOverflow(
  failure: Failure,
  request?: ModelRequest,
  extra: readonly RegExp[] = [],
): Overflow | undefined {
  const text = [OVERFLOW, ...extra].reduce((kept, phrases) => withoutQuoted(kept, phrases, request), failure.text)
  const known = (OVERFLOW.test(text) || OVERFLOW.test(failure.codes)) && !LOOK_ALIKE.test(text)
  if (!known && !extra.some((pattern) => text.search(pattern) >= 0)) return undefined
  return { contextWindow: firstNumber(text, WINDOW), inputTokens: firstNumber(text, INPUT) }
}
