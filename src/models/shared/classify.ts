import { ModelError, type ModelErrorCode } from '../../protocol/errors.js'
import type { ModelRequest } from '../../protocol/model.js'
import type { Usage } from '../../protocol/usage.js'
import { causeChain, isNetworkFailure } from '../../support/failures.js'
import { defined } from '../../support/objects.js'
import { sliceText } from '../../support/text.js'
import { withoutQuoted } from './echo.js'
import { type Failure, readFailure, waitNamedIn } from './failure.js'
import { readOverflow } from './overflow.js'
import { redact, safeCause } from './secrets.js'

/** Details from an adapter that make its error messages more specific. */
export interface FailureContext {
  /** Provider-specific advice, which replaces the default. */
  fixes?: Partial<Record<ModelErrorCode, string>>
  /** Credentials in use, which a server may echo. */
  secrets?: readonly string[]
  /** No credential was sent, so a refusal means that one is missing. */
  anonymous?: boolean
  overflowPatterns?: readonly RegExp[]
  /** The request, used to tell the provider's own words from text that it quotes. */
  request?: ModelRequest
  usage?: Partial<Usage>
}

const FIXES: Partial<Record<ModelErrorCode, string>> = {
  no_credentials: 'Pass credentials to the model.',
  bad_credentials: 'The credentials are wrong or have expired: replace them.',
  no_access: 'The credentials may not use this model: ask for access to it, or choose another.',
  no_region: "Set the model's region option.",
  unknown_model: 'Check the model id, and that this endpoint serves it.',
  quota_exceeded: "Waiting will not help: raise the account's quota or credit, send less, or use another model.",
  throttled: 'Send fewer requests at once, or raise retry.attempts.',
  context_overflow: 'Send less, or lower maxOutputTokens.',
  unreachable: 'Check the address, the network, and any proxy or certificate authority.',
  model_unavailable: 'Try again later, or add a second model with FallbackModel.',
}

const QUOTA_CODE =
  /insufficient_(quota|balance)|credit_balance|(spend|usage)_limit_(exceeded|reached)|billing_(error|hard_limit|not_active)|exceeded_current_quota|ServiceQuotaExceeded|Arrearage|PerDay/i
// A request that is larger than a whole minute's allowance never fits.
const QUOTA_TEXT =
  /request too large.{0,300}\(TPM\)|credit balance is too low|reached your specified .{0,20}usage limits|insufficient (balance|credits)|too many tokens per day|models-per-day|credits are depleted|used all available credits|usage limit reached/is
const THROTTLING_CODE = /throttl|rate_?limit|slow_down|Too_?Many_?Requests|RESOURCE_EXHAUSTED/i
const THROTTLING_TEXT =
  /too many (tokens, please wait|requests)|rate limit (reached|exceeded)|have exceeded .{0,20}rate limit/i
const NO_CREDENTIALS =
  /CredentialsProviderError|TokenProviderError|LoadAPIKeyError|could not (load credentials|resolve authentication)|missing credentials/i
const BAD_CREDENTIALS =
  /invalid_api_key|authentication_error|UnrecognizedClient|InvalidSignature|IncompleteSignature|ExpiredToken|security token.{0,40}(invalid|expired)|(incorrect|invalid) api key|api key (is )?(not valid|invalid|expired)|api key is valid|(token|session) (has|is) expired/i
const UNKNOWN_MODEL =
  /model_not_found|DeploymentNotFound|ResourceNotFound|not_found_error|model identifier is invalid|on-demand throughput isn.t supported|not a valid model|invalid model|unknown model|model.{0,100}(not exist|not found)/i
const NO_ACCESS = /AccessDenied|permission_(error|denied)|(not|n't) have access to (the )?model|use case details/i
const OUTAGE_CODE = /server_error|api_error|overloaded|timeout_error|InternalServer|Unavailable|Model\w+Exception/i
const REQUEST_CODE = /invalid_|Validation|BadRequest|FAILED_PRECONDITION/i
/** Error codes for which a retry would fail again, whatever the HTTP status. */
const REFUSAL_CODE =
  /policy|safety|moderation|residency|content_filter|data_inspection|invalid_prompt|(^| |_)image_|_image( |$)|unsupported_/i
/** llama.cpp and Ollama answer with HTTP 500 when they were not set up for what a request holds. */
const UNSUPPORTED_TEXT = /input is not supported|requires --jinja|missing data required for image/i
/** OpenRouter, xAI and Gemini refuse some content with HTTP 403 or 404, though the key and the model are fine. */
const REFUSED_CONTENT =
  /no endpoints found that support (\w+ input|input \w+)|input was flagged|content violates usage guidelines|permission to access the file/i
/** The types of a client's error, which the AI SDK and some gateways pass on with HTTP 500. */
const CLIENT_CODE = /(invalid_request|authentication|permission|not_found)_error/
/** The model wrote a call or JSON that the server could not parse. Another sample may be fine. */
const BAD_SAMPLE_CODE = /tool_use_failed|json_validate_failed|output_parse_failed|malformed_(function|tool)/i
const BAD_SAMPLE_TEXT =
  /failed to (call a function|parse tool call|generate (json|tool))|tool call validation failed|invalid function calling output|model (generated a tool call|produced invalid)/i
const CONNECTION_CODE = /\b(HPE_|EPROTO|ERR_(TLS|SSL|HTTP2)_|\w*CERT_|UNABLE_TO_|EADDRNOTAVAIL)/
/** `fetch` failed because it was told to expect no redirect. The next attempt is not told so. */
const REDIRECT_REFUSED = /unexpected ?redirect|redirect (mode|value)/i

const refusedRedirect = ({ reported, text }: Failure): boolean => !reported && REDIRECT_REFUSED.test(text)

function codeOf(thrown: unknown, failure: Failure, context: FailureContext, overflowed: boolean): ModelErrorCode {
  const { codes, text, message } = failure
  const isMislabelled = failure.status === 500 && CLIENT_CODE.test(codes) && !OUTAGE_CODE.test(codes)
  const status = isMislabelled ? 400 : (failure.status ?? 0)
  const says = (phrases: RegExp, words: string): boolean => phrases.test(withoutQuoted(words, phrases, context.request))
  if (status === 402 || QUOTA_CODE.test(codes) || says(QUOTA_TEXT, message)) return 'quota_exceeded'
  // Throttling errors often mention tokens too, so check for throttling before overflow.
  if (status === 429 || THROTTLING_CODE.test(codes) || says(THROTTLING_TEXT, message)) return 'throttled'
  if (overflowed) return 'context_overflow'
  if (BAD_SAMPLE_CODE.test(codes) || says(BAD_SAMPLE_TEXT, text)) return 'broken_reply'
  if ((status ? status >= 500 : failure.reported) && REFUSAL_CODE.test(codes)) return 'bad_request'
  if (status === 501 || says(UNSUPPORTED_TEXT, message) || says(REFUSED_CONTENT, message)) return 'bad_request'
  if (failure.bodiless && (status === 400 || status === 413)) return 'context_overflow'
  if (status >= 500 || status === 408 || status === 409 || status === 424) return 'model_unavailable'
  if (status === 401 || says(BAD_CREDENTIALS, text)) return context.anonymous ? 'no_credentials' : 'bad_credentials'
  if (NO_CREDENTIALS.test(text)) return 'no_credentials'
  if (/region is missing/i.test(text)) return 'no_region'
  if (status === 403 || NO_ACCESS.test(text)) return context.anonymous ? 'no_credentials' : 'no_access'
  if (status === 404 || UNKNOWN_MODEL.test(text)) return 'unknown_model'
  if (status) return 'bad_request'
  if (OUTAGE_CODE.test(codes)) return 'model_unavailable'
  if (isNetworkFailure(thrown) || CONNECTION_CODE.test(codes) || refusedRedirect(failure)) return 'unreachable'
  if (!failure.reported) return 'model_failed'
  return REQUEST_CODE.test(codes) ? 'bad_request' : 'model_unavailable'
}

function requestFix({ message, status }: Failure): string | undefined {
  if (status === 413) return 'The request has too many bytes for the server or a proxy: send smaller images or files.'
  if (message.includes('/v1/responses')) return "Set api: 'responses' on the model."
  return /image|vision|multimodal/i.test(message) ? 'If the model reads only text, set media: false on it.' : undefined
}

/** Whether a kept-alive connection had been closed by the time that the request was written to it. */
function wasStale(thrown: unknown): boolean {
  return causeChain(thrown).some(
    ({ reusedSocket, code, socket }) =>
      reusedSocket || (code === 'UND_ERR_SOCKET' && (socket as { bytesRead?: number } | undefined)?.bytesRead),
  )
}

/** Converts whatever a model threw to a `ModelError` that contains no secret. A `ModelError` is returned unchanged. */
export function toModelError(thrown: unknown, modelId: string, context: FailureContext = {}): ModelError {
  if (thrown instanceof ModelError) return thrown
  const failure = readFailure(thrown)
  const overflow = readOverflow(failure, context.request, context.overflowPatterns)
  const code = codeOf(thrown, failure, context, !!overflow)
  const said = sliceText(redact(failure.message, context.secrets), 0, 1000).replace(/[\s\p{Cc}]+/gu, ' ')
  const fix = context.fixes?.[code] ?? (code === 'bad_request' ? requestFix(failure) : FIXES[code])
  const waitMs =
    failure.retryAfterMs ?? (code === 'throttled' ? waitNamedIn(failure.message, context.request) : undefined)
  const details = {
    cause: safeCause(thrown, context.secrets),
    fix: fix && redact(fix, context.secrets),
    status: failure.status,
    retryAfterMs: code === 'unreachable' && (wasStale(thrown) || refusedRedirect(failure)) ? 0 : waitMs,
    usage: context.usage,
    ...(code === 'context_overflow' && overflow),
  }
  const known = defined(details)
  const stop = fix && !/[.!?]$/.test(said) ? '.' : ''
  return new ModelError(code, `${modelId} failed${failure.status ? ` (${failure.status})` : ''}: ${said}${stop}`, known)
}
