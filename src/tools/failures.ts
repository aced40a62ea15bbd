import { ToolError } from '../protocol/errors.js'
import type { ToolResponse } from '../protocol/middleware.js'
import type { ToolCallError } from '../protocol/result.js'
import { causeChain, httpStatusOf, isNetworkFailure } from '../support/failures.js'
import { defined } from '../support/objects.js'
import { messageOf } from '../support/text.js'

// HTTP statuses that mean the request was wrong. They do not count as an outage of the tool.
const MISTAKE_STATUSES = [400, 404, 405, 406, 409, 410, 412, 413, 414, 415, 416, 422, 423, 428]
const MAX_LABEL_CHARS = 200
const MISTAKE_CODE = /^E(NOENT|EXIST|NOTDIR|ISDIR|NOTEMPTY|NAMETOOLONG|LOOP|ACCES|PERM)$/

/** Builds a call's error. The thrown value is attached as a non-enumerable `cause`, so JSON and loggers skip it. */
export function callError({ kind, message, code, thrown }: ToolCallError, cause?: unknown): ToolCallError {
  const error: ToolCallError = code === undefined ? { kind, message } : { kind, message, code }
  if (thrown) error.thrown = { ...thrown }
  return cause === undefined ? error : Object.defineProperty(error, 'cause', { value: cause })
}

/** See `ToolCallError.thrown`. Each field comes from the outermost error in the chain of causes that has it. */
export function describeThrown(thrown: unknown): ToolCallError['thrown'] {
  const chain = causeChain(thrown)
  const isLabel = (value: unknown): boolean =>
    Number.isFinite(value) || (typeof value === 'string' && value.length <= MAX_LABEL_CHARS)
  const [name, code] = ['name', 'code'].map((field) => chain.map((link) => link[field]).find(isLabel) as string)
  return defined({ name, code, status: httpStatusOf(thrown) })
}

/** Builds the response for a failed call. The status is derived from `kind`. */
export function failure(kind: ToolCallError['kind'], message: string, cause?: unknown, code?: string): ToolResponse {
  const status = kind === 'unknown' || kind === 'denied' || kind === 'cancelled' ? kind : 'error'
  return { status, error: callError({ kind, message, code }, cause) }
}

/**
 * Classifies what a tool threw. A lost connection or a server error is `transient` for a `safe` tool, otherwise
 * `unknown`. A model reads a refusal as the tool's result. Code would take it for the tool's value, so it gets an error.
 */
export function classifyThrow(thrown: unknown, safe: boolean, { fromModel } = { fromModel: true }): ToolResponse {
  const message = messageOf(thrown)
  if (thrown instanceof ToolError) {
    const isResult = thrown.kind === 'business' && fromModel
    return isResult ? { status: 'ok', output: message } : failure(thrown.kind, message, thrown)
  }
  const status = httpStatusOf(thrown) ?? 0
  const isServerError = status === 408 || status >= 500
  const cutOff = isServerError || isNetworkFailure(thrown)
  if (cutOff && !safe) return failure('unknown', message, thrown, isServerError ? `HTTP ${status}` : undefined)
  if (cutOff || (safe && status === 429)) return failure('transient', message, thrown)
  const systemCode = causeChain(thrown).find(({ code }) => typeof code === 'string' && MISTAKE_CODE.test(code))?.code
  return failure(
    'unexpected',
    message,
    thrown,
    MISTAKE_STATUSES.includes(status) ? `HTTP ${status}` : (systemCode as string),
  )
}

/**
 * The text that the model reads for a failed call. Of a thrown value, only a `ToolError`'s message or a `code` is
 * included.
 */
export function explainFailure({ kind, message, code, cause }: ToolCallError, hasSideEffects: boolean): string {
  const detail = cause === undefined || cause instanceof ToolError ? ` ${message}` : ''
  switch (kind) {
    case 'invalid_input':
      return `The call is invalid.${detail}`
    case 'transient':
      return `The tool is temporarily unavailable.${detail}`
    case 'unknown':
      return (
        `The outcome of this call is unknown: it may or may not have taken effect.${detail}\n` +
        'Do not repeat it. Check with another tool if there is one, or tell the user that it must be checked.'
      )
    case 'denied':
      return `The call was denied and the tool did not run.${detail}\nDo not repeat this call. Tell the user that it was denied.`
    case 'cancelled':
      return `The call was cancelled.${detail}`
    default: {
      const what = code
        ? `The tool failed with ${code}. Check the arguments.`
        : 'The tool failed with an internal error.'
      return hasSideEffects ? `${what} It may have taken effect before it failed, so check before you repeat it.` : what
    }
  }
}
