/** The bounds of a run. `Infinity` lifts one. */
export interface Limits {
  /** Model calls. The last is asked to answer with what it has, and tools that it calls do not run. Default: 20. */
  maxRounds: number
  /** Input plus output tokens; summaries, retries and sub-agents count. Default: none. */
  maxTokens: number
  /** The same in USD. It needs the model's `pricing`. Default: none. */
  maxCostUsd: number
  /** Running time. Time spent paused does not count. Default: none. */
  maxDurationMs: number
  /** Identical rounds in a row before the model is warned, and identical side effects in one run. Default: 3. */
  maxRepeats: number
  /** Steps of one workflow run, and calls that one tool makes with `runTool`. Default: 25,000. */
  maxSteps: number
  /** Tool calls that run at once. Default: 8. */
  toolConcurrency: number
  /** For one attempt of one tool call. The run goes on even if the tool ignores its signal. Default: 60,000. */
  toolTimeoutMs: number
  /** The model sees a marked excerpt of a longer result; the record keeps up to 16 MB. Default: 32,000. */
  maxToolResultChars: number
  /** Silence from the model before the call counts as a retryable failure. Default: 300,000. */
  modelIdleMs: number
}
