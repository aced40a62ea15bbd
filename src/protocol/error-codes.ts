/** The class of each model failure, by its code. */
export const MODEL_FAILURES = {
  no_credentials: 'auth',
  bad_credentials: 'auth',
  no_access: 'auth',
  no_region: 'bad_request',
  unknown_model: 'bad_request',
  bad_request: 'bad_request',
  quota_exceeded: 'quota',
  throttled: 'throttling',
  context_overflow: 'overflow',
  unreachable: 'outage',
  model_unavailable: 'outage',
  /** The stream was truncated, stalled or could not be parsed. */
  broken_reply: 'outage',
  reply_too_large: 'other',
  model_failed: 'other',
} as const

/** Why a model call failed. */
export type ModelErrorCode = keyof typeof MODEL_FAILURES

/** The class of a model failure. Only `throttling` and `outage` are retried. */
export type ModelErrorKind = (typeof MODEL_FAILURES)[ModelErrorCode]

/** The stable code of an `AgentError`. */
export type ErrorCode =
  | ModelErrorCode
  | 'invalid_config'
  | 'invalid_input'
  | 'invalid_output'
  | 'invalid_decision'
  | 'missing_dependency'
  | 'conversation_busy'
  | 'request_conflict'
  | 'cannot_resume'
  | 'crash_loop'
  | 'middleware_failed'
  | 'step_failed'
  | 'step_unknown'
  | 'step_conflict'
  | 'workflow_failed'
  | 'internal_error'
  | 'mcp_failed'
  | 'replay_diverged'
  | 'store_failed'
  | 'store_full'
  | 'store_corrupt'
  | 'store_version'
  | 'lease_lost'
