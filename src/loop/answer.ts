import type { RoundState } from '../log/tasks.js'
import { AgentError } from '../protocol/errors.js'
import type { Validation } from '../protocol/tool.js'
import type { Ending, Run } from '../runtime/run.js'
import { messageOf } from '../support/text.js'
import { toJson } from '../support/to-json.js'
import { parseExactJson } from '../tools/exact-json.js'
import type { CompiledSchema } from '../tools/schema.js'
import type { ActiveAgent } from './active-agent.js'
import { answerText, toolCalledAsText } from './answer-text.js'

/** How often an answer that does not fit the `output` schema goes back to the model. */
const MAX_REPAIRS = 2

/** How the model's answer ends the run. Returns nothing if the answer is sent back to be corrected. */
export function readAnswer(run: Run, agent: ActiveAgent): Ending | Promise<Ending | undefined> {
  const { lastRound, notices, rounds } = run.state
  const { reply } = lastRound as RoundState
  const text = answerText(rounds)
  const unlessBlank = text.trim() ? text : undefined
  if (reply.ending === 'refused' || reply.ending === 'truncated') return { stopReason: reply.ending, text: unlessBlank }

  const forced = notices.some((notice) => notice.reason === 'last_round' && notice.afterRound === rounds.length - 1)
  const ending: Ending = forced ? { stopReason: 'max_rounds', text: unlessBlank } : { stopReason: 'completed', text }
  const written = run.wants('warning') && toolCalledAsText(text, agent.definitions)
  if (written) {
    const fix = "Check that the server parses this model's tool calls."
    run.warn('tool_call_as_text', `${reply.model} wrote a call to "${written}" as text, so it did not run. ${fix}`)
  }
  if (run.output) return withOutput(run, run.output, text, ending)
  if (!unlessBlank) run.warn('empty_reply', `${reply.model} ended the turn with no text.`)
  return ending
}

/** The ending with its typed output. An invalid answer is sent back to the model, and the run continues. */
async function withOutput(run: Run, schema: CompiledSchema, text: string, ending: Ending): Promise<Ending | undefined> {
  const { notices, rounds, resumedAfterRound } = run.state
  const tooSlow = (): AgentError =>
    new AgentError('invalid_output', 'The output schema did not return within limits.toolTimeoutMs.')
  const parsed = await run.scope.within(parseOutput(schema, text), run.limits.toolTimeoutMs, tooSlow)
  if (!parsed.problems) return { ...ending, output: toJson(parsed.value) }
  const problems = parsed.problems.join('\n')
  if (rounds.length >= run.limits.maxRounds) return { stopReason: 'max_rounds' }
  // A resume gets repairs of its own, or a run that failed here could only ever fail again.
  const repairs = notices.filter(
    ({ reason, afterRound }) => reason === 'invalid_output' && afterRound >= resumedAfterRound,
  )
  if (repairs.length >= MAX_REPAIRS) {
    const fix = 'Describe the fields, simplify the schema or use a stronger model.'
    throw new AgentError(
      'invalid_output',
      `The answer did not fit the output schema after ${MAX_REPAIRS} repairs. ${fix}\n${problems}`,
    )
  }
  run.notice(
    'invalid_output',
    `Your answer does not fit the required schema:\n${problems}\nReply with the corrected JSON only.`,
  )
  return undefined
}

/** Reads an answer as JSON and validates it. A code fence or a sentence around the JSON is passed over. */
export async function parseOutput(schema: CompiledSchema, text: string): Promise<Validation> {
  // Only a fence that starts a line counts: any other may be part of a string in the JSON.
  const [fence = '', inside = ''] = /^```(?:json)?([\s\S]*)```/im.exec(text) ?? []
  // With another object beside it, the fence may hold only an example.
  const fenced = /\{\s*"/.test(text.replace(fence, '')) ? '' : inside
  const braced = text.slice(text.indexOf('{'), text.lastIndexOf('}') + 1)
  let syntaxError: unknown
  for (const candidate of [text, fenced, braced]) {
    let json: Parameters<CompiledSchema['validate']>[0]
    try {
      json = parseExactJson(candidate)
    } catch (error) {
      syntaxError ??= error
      continue
    }
    try {
      return await schema.validate(json)
    } catch (cause) {
      throw new AgentError('invalid_output', `The output schema threw on the answer: ${messageOf(cause)}`, { cause })
    }
  }
  return { problems: [`it is not JSON (${messageOf(syntaxError)})`] }
}
