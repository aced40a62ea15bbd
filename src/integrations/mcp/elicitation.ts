import type { ElicitResult } from '@modelcontextprotocol/client'
import { z } from 'zod/v4'
import { ToolError } from '../../protocol/errors.js'
import type { JsonSchema } from '../../protocol/json.js'
import type { ToolCall } from '../../protocol/result.js'
import type { AnyTool, ToolContext } from '../../protocol/tool.js'
import { tool } from '../../tools/tool.js'
import { checkedSchema, usableSchema } from './input-schema.js'

/** What one request of a call carries. After a question, it also has the answers and the server's state. */
export interface CallParams {
  arguments: Record<string, unknown>
  inputResponses?: Record<string, ElicitResult>
  requestState?: string
}

const MAX_ROUNDS = 20
const ANY_OBJECT: JsonSchema = { type: 'object' }

const INPUT_REQUIRED = z.object({
  resultType: z.literal('input_required'),
  inputRequests: z.record(z.string(), z.unknown()).default({}),
  requestState: z.string().optional(),
})
const FORM = z.object({
  method: z.literal('elicitation/create'),
  params: z.object({ message: z.string(), requestedSchema: z.looseObject({}) }),
})

/**
 * Runs a call whose server may ask the user questions. Each request and each question is a child task, so a question
 * pauses the run like any other, and a resume never repeats a request.
 */
export async function callWithQuestions(
  owner: Pick<AnyTool, 'name' | 'readOnly' | 'idempotent' | 'timeoutMs'>,
  send: (params: CallParams, context: ToolContext) => Promise<unknown>,
  args: CallParams['arguments'],
  context: ToolContext,
): Promise<unknown> {
  const request = tool({
    ...owner,
    name: 'mcp_request',
    description: 'Sends one request of a call to an MCP server.',
    input: ANY_OBJECT,
    // The guards against repeats have been applied to the call as a whole.
    repeatable: true,
    execute: ({ tool: _, ...params }, own) => send(params as unknown as CallParams, own),
  })
  let params: CallParams = { arguments: args }
  for (let round = 1; round <= MAX_ROUNDS; round++) {
    const result = outputOrThrow(await context.runTool(`request-${round}`, request, { tool: owner.name, ...params }))
    const { data } = INPUT_REQUIRED.safeParse(result)
    if (!data) return result
    const answers = Object.entries(data.inputRequests).map(async ([key, question]) => [
      key,
      await ask(`question-${round}-${key}`, owner.name, question, context),
    ])
    params = {
      arguments: args,
      inputResponses: Object.fromEntries(await Promise.all(answers)),
      requestState: data.requestState,
    }
  }
  throw new Error(`The MCP server still asked for input after ${MAX_ROUNDS} requests.`)
}

async function ask(key: string, toolName: string, question: unknown, context: ToolContext): Promise<ElicitResult> {
  const { data } = FORM.safeParse(question)
  if (!data)
    throw new Error('The MCP server asked for something other than a form, which this client does not support.')
  const form = tool({
    name: 'mcp_elicitation',
    description: 'Asks the user to fill in a form for an MCP server.',
    input: ANY_OBJECT,
    answer: checkedSchema(usableSchema(data.params.requestedSchema).input),
  })
  const call = await context.runTool(key, form, { tool: toolName, ...data.params })
  if (call.status === 'ok') return { action: 'accept', content: call.output as ElicitResult['content'] }
  return { action: call.status === 'denied' ? 'decline' : 'cancel' }
}

/** A request's failure is the call's failure. */
function outputOrThrow({ status, output, error }: ToolCall): unknown {
  if (status === 'ok' || !error) return output
  const { kind, message, cause } = error
  if (kind === 'invalid_input') throw ToolError.invalidInput(message, { cause })
  if (kind === 'unexpected') throw cause ?? new Error(message)
  throw ToolError[kind === 'denied' ? 'cancelled' : kind](message, { cause })
}
