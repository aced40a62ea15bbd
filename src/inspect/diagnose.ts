import { estimateText } from '../context/tokens.js'
import type { Round, RunResult, StopReason, ToolCall } from '../protocol/result.js'
import { circles, errorResults, foundNothing, oneAtATime, reportedError, roundsOf } from './call-patterns.js'
import type { Finding } from './finding.js'
import { amount, duration, oneLine, percent, plural } from './format.js'
import {
  checkResults,
  contextTokens,
  groupBy,
  hasChildren,
  isUnknownTool,
  isWorkflow,
  shownResults,
  sumOf,
  withSubCalls,
  withSubRuns,
} from './results.js'

const FIXES = {
  stopped_early: 'Read the last steps of the timeline.',
  empty_answer: 'Say in the system prompt that every turn ends with an answer, or use a stronger model.',
  repeated_calls:
    'Make the result say plainly what it means and what to do next, also when nothing was found. ' +
    'Say in the system prompt when to give up.',
  many_rounds: 'Let the tool take a list, or include the details in the result that lists the items.',
  unknown_tool:
    'Check that the tool is registered, that the system prompt uses its exact name, and that names and ' +
    'descriptions make the right tool easy to find.',
  invalid_arguments: 'Give each parameter a narrow type, and describe it with its format and an example.',
  failing_tool: 'Fix the tool or its service. Throw a ToolError, so that the loop knows whether to retry or to stop.',
  error_result:
    'Read the error. If the model broke a rule, state the rule in the description of the tool. If the tool failed, ' +
    'throw a ToolError instead of returning the text, so that the loop can retry or stop.',
  unknown_outcome: 'Check by hand whether it took effect. Give the tool recover(), or readOnly if it changes nothing.',
  slow_tool: 'Cache or narrow its work, or return a job id that the model can ask about later.',
  large_result: 'Return the conclusion, not the raw data: filter or page in the tool, or give it toModel().',
  context_nearly_full:
    "Check the model's contextWindow. Shorten tool results, start a new session for a new task, or use " +
    'context: summarize().',
  poor_cache:
    'Keep the start of each request the same: no clock in the system prompt, and no middleware that changes ' +
    'tools or earlier messages. Check that the provider caches prompts for this model.',
  model_retries: 'Ask the provider for a higher quota, or put a second model behind a FallbackModel.',
}

const STOP_FIXES: Partial<Record<StopReason, string>> = {
  max_rounds: 'If the run was making progress, raise limits.maxRounds.',
  max_tokens: 'Shorten tool results, or raise limits.maxTokens.',
  max_cost: 'Shorten tool results, use a cheaper model, or raise limits.maxCostUsd.',
  max_duration: 'Look for the longest bars in the timeline, or raise limits.maxDurationMs.',
  max_steps: 'Look for a loop that does not end, or raise limits.maxSteps.',
  repeating: 'Fix what makes the model repeat itself. If the tool is meant to be polled, mark it as repeatable.',
  truncated: "Raise the model's maxOutputTokens, or ask for a shorter answer.",
  refused: "The model or a guardrail declined. Check the input and the provider's filter settings.",
  tool_failure: 'Fix the tool or its service.',
  failed: 'Fix the cause in the error, then call resume() to continue from where the run stopped.',
}

/** What `diagnose()` can find. */
export type DiagnosisCode = keyof typeof FIXES

type Evidence = [code: DiagnosisCode, message: string, tool?: string]

const REPEATS = 3
/** Every long run has a few mistakes. They are reported once they make up this share of its calls. */
const NOTABLE_SHARE = 0.2
const SLOW_TOOL_MS = 10_000
const LARGE_RESULT_TOKENS = 5_000
const NEARLY_FULL = 0.85
const FEW_MESSAGES = 5
/** Some models cache no shorter prompt, and most caches keep one for five minutes. */
const CACHEABLE_TOKENS = 4_096
const CACHE_LIFE_MS = 300_000

/**
 * Finds what went wrong in a run and in its sub-agents, with evidence and a fix for each finding. A healthy run has no
 * findings, however long it is. For a list of runs, each message names its run.
 */
export function diagnose(result: RunResult | readonly RunResult[]): Finding<DiagnosisCode>[] {
  const results = checkResults('diagnose()', result)
  return results.flatMap((one, index) => findingsOf(one, results.length > 1 ? `Run ${index + 1}: ` : ''))
}

function findingsOf(result: RunResult, label: string): Finding<DiagnosisCode>[] {
  return withSubRuns(result).flatMap((run) => {
    const kind = isWorkflow(run) ? 'workflow' : 'sub-agent'
    const where = run === result ? '' : `In the ${kind}${run.agent ? ` ${oneLine(run.agent)}` : ''}: `
    return [...aboutEnding(run), ...aboutTools(run), ...aboutContext(run)].map(([code, message, tool]) => ({
      code,
      message: label + where + message,
      fix: (code === 'stopped_early' && STOP_FIXES[run.stopReason]) || FIXES[code],
      ...(tool !== undefined && { tool }),
    }))
  })
}

function* aboutEnding(run: RunResult): Iterable<Evidence> {
  const { stopReason, error, text, output, rounds, failedAttempts } = run
  if (Object.hasOwn(STOP_FIXES, stopReason)) {
    const cause = error ? ` ${oneLine(error.message, 400)}` : ''
    const progress = isWorkflow(run) ? plural(run.toolCalls.length, 'step') : plural(rounds.length, 'round')
    yield ['stopped_early', `The run stopped with ${stopReason} after ${progress}.${cause}`]
  }
  if (stopReason === 'completed' && !text.trim() && output === undefined && !isWorkflow(run))
    yield ['empty_answer', 'The model ended the turn with no text.']
  if (failedAttempts.length >= Math.max(REPEATS, rounds.length * NOTABLE_SHARE) && stopReason !== 'failed') {
    const codes = oneLine([...new Set(failedAttempts.map((attempt) => attempt.error.code))].join(', '))
    yield ['model_retries', `${failedAttempts.length} model calls failed and were tried again (${codes}).`]
  }
}

function* aboutTools(run: RunResult): Iterable<Evidence> {
  const shown = shownResults(run)
  const sizeOf = (call: ToolCall): number => estimateText(shown.get(call.id) ?? '')
  const circling = groupBy(circles(run, REPEATS), (alike) => alike[0]?.name)
  const listWalks = groupBy(oneAtATime(run, shown), (call) => call.name)
  const budget = run.rounds.at(-1)?.context.budgetTokens ?? Infinity
  const largestRequest = run.rounds.reduce((most, round) => Math.max(most, contextTokens(round)), 0)
  const largeTokens = Math.min(Math.max(LARGE_RESULT_TOKENS, largestRequest / 2), budget / 2)

  const ownCalls = withSubCalls(run.toolCalls)
  const isNotable = (calls: ToolCall[]): boolean => calls.length >= ownCalls.length * NOTABLE_SHARE
  /** The calls, if they shaped the run: there were many of them, or the run ended on one, or they left it unfinished. */
  const ifNotable = (calls: ToolCall[]): ToolCall[] =>
    isNotable(calls) || calls.at(-1) === run.toolCalls.at(-1) || Object.hasOwn(STOP_FIXES, run.stopReason) ? calls : []

  for (const [name, calls] of groupBy(ownCalls, (call) => call.name)) {
    /** One finding for all the calls that match, with the first as its example. */
    const report = (code: DiagnosisCode, matches: ToolCall[], say: (first: ToolCall) => string): Evidence[] => {
      const rounds = roundsOf(matches)
      const inRounds = `round${rounds.length > 1 ? 's' : ''} ${rounds.slice(0, 8).join(', ')}${rounds[8] ? ', …' : ''}`
      const listed = isWorkflow(run) ? 'in the workflow' : inRounds
      const scope = calls.length > 1 ? `${matches.length} of ${calls.length} calls, ${listed}` : listed
      return matches[0] ? [[code, `${oneLine(name, 64)} (${scope}) ${say(matches[0])}`, name]] : []
    }
    const failedAs = (...kinds: string[]): ToolCall[] => calls.filter((call) => kinds.includes(call.error?.kind ?? ''))
    const why = (call: ToolCall): string => oneLine(call.error?.message ?? reportedError(call) ?? '', 300)
    /** A tool that failed again and again, and never worked, is worth fixing in a run of any length. */
    const failures = (some: ToolCall[]): ToolCall[] =>
      some.length === calls.length && some.length >= REPEATS ? some : ifNotable(some)

    const rejected = failures(failedAs('invalid_input').filter((call) => !isUnknownTool(call)))
    const broken = failures(failedAs('transient', 'unexpected', 'systemic'))
    const shaky = calls.filter((call) => call.status === 'ok' && call.attempts > 1)
    const slow = calls.filter((call) => call.durationMs >= SLOW_TOOL_MS && !hasChildren(call))
    const isBottleneck = isNotable(slow) && sumOf(slow, (call) => call.durationMs) >= run.durationMs / 2
    const large = calls.filter((call) => sizeOf(call) >= largeTokens)
    const repeated = circling.get(name)?.find((alike) => isUnbroken(alike) || ifNotable(alike).length) ?? []
    const fruitless = !repeated.length && calls.every(foundNothing) && roundsOf(calls).length >= REPEATS

    yield* report(
      'unknown_tool',
      failures(calls.filter(isUnknownTool)),
      () => 'is not a tool that the model was offered.',
    )
    yield* report('invalid_arguments', rejected, (call) => `had its arguments rejected: ${why(call)}`)
    yield* report('error_result', failures(errorResults(calls)), (call) => `returned an error: ${why(call)}`)
    yield* report('repeated_calls', repeated, (call) => `got the same result for ${argumentsOf(call)} each time.`)
    if (fruitless) yield* report('repeated_calls', calls, () => 'found nothing, whatever it was asked.')
    yield* report('many_rounds', ifNotable(listWalks.get(name) ?? []), () => 'took one round for each item of a list.')
    if (broken.length) yield* report('failing_tool', broken, (call) => `failed: ${why(call)}`)
    else if (shaky.length >= REPEATS)
      yield* report('failing_tool', ifNotable(shaky), () => 'worked only after retries.')
    yield* report('unknown_outcome', failedAs('unknown'), (call) => `may or may not have taken effect: ${why(call)}`)
    if (isBottleneck) yield* report('slow_tool', slow, (call) => `took ${duration(call.durationMs)}.`)
    yield* report('large_result', large, (call) => `put about ${amount(sizeOf(call))} tokens into the context.`)
  }
}

const argumentsOf = (call: ToolCall): string => oneLine(JSON.stringify(call.input) ?? '', 100)

/** Whether the last repeats came in consecutive rounds. */
function isUnbroken(calls: ToolCall[]): boolean {
  const rounds = roundsOf(calls).slice(-REPEATS)
  return (rounds.at(-1) as number) - (rounds[0] as number) < REPEATS
}

function* aboutContext({ rounds, compactions }: RunResult): Iterable<Evidence> {
  // A long conversation fills its window and is compacted, which is normal. It is a problem when that frees no room.
  const isFull = (round: Round): boolean => contextTokens(round) >= round.context.budgetTokens * NEARLY_FULL
  const full = rounds.findLast((round) => isFull(round) && round.context.messages <= FEW_MESSAGES)
  const overflow = compactions.find((compaction) => compaction.reason === 'overflow')
  const compactedRounds = new Set(compactions.map((compaction) => compaction.round))
  if (overflow) {
    yield ['context_nearly_full', `The provider refused round ${overflow.round} as too large, so it was compacted.`]
  } else if (full) {
    const { budgetTokens, messages } = full.context
    const share = `${percent(contextTokens(full) / budgetTokens)} of its budget of ${amount(budgetTokens)} tokens`
    yield [
      'context_nearly_full',
      `Round ${rounds.indexOf(full) + 1} used ${share} for only ${plural(messages, 'message')}.`,
    ]
  } else if (compactedRounds.size >= Math.max(REPEATS, rounds.length / 2)) {
    yield ['context_nearly_full', `The context was compacted in ${compactedRounds.size} of ${rounds.length} rounds.`]
  }

  // Each request starts with the one before it, so that much could have come from the cache.
  const chances = rounds.slice(1).flatMap((round, index) => {
    const { model, usage, startedAt } = rounds[index] as typeof round
    const isWarm =
      model === round.model && round.startedAt - startedAt < CACHE_LIFE_MS && !compactedRounds.has(index + 2)
    const repeated = Math.min(usage.inputTokens, round.usage.inputTokens)
    return isWarm && repeated >= CACHEABLE_TOKENS ? [{ repeated, read: round.usage.cacheReadTokens }] : []
  })
  const repeated = sumOf(chances, (chance) => chance.repeated)
  const share = sumOf(chances, (chance) => chance.read) / repeated
  // A model with no price that never mentions a cache, such as a local one, may not report its cache at all.
  const couldCache = rounds.some(({ usage, costUsd }) => costUsd || usage.cacheReadTokens || usage.cacheWriteTokens)
  if (couldCache && chances.length >= 2 && share < 0.4) {
    yield ['poor_cache', `${percent(share)} of ${amount(repeated)} repeated input tokens were read from the cache.`]
  }
}
