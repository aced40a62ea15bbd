// The least that any loop can cost on a transport: it posts bodies that were built beforehand, and parses nothing.
import { z } from 'zod'
import { answerOf, promptOf, replyOf, resultOf, type Script, SYSTEM_PROMPT } from '../script.ts'
import { toolsOf } from '../tools.ts'
import { type Contender, MODEL_ID } from './contender.ts'

export const url = new URL(`${process.env.OPENAI_BASE_URL}/chat/completions`)
export const headers = { authorization: `Bearer ${process.env.OPENAI_API_KEY}`, 'content-type': 'application/json' }

/** The Chat Completions request of each round. */
function bodiesOf(script: Script): string[] {
  const tools = toolsOf(script).map(({ name, description, schema }) => ({
    type: 'function',
    function: { name, description, parameters: z.toJSONSchema(schema) },
  }))
  const messages: object[] = [
    { role: 'system', content: SYSTEM_PROMPT },
    { role: 'user', content: promptOf(script) },
  ]
  return Array.from({ length: script.rounds }, (_, round) => {
    const body = JSON.stringify({ model: MODEL_ID, stream: true, tools, messages })
    const { calls = [] } = replyOf(script, round)
    const tool_calls = calls.map(({ id, name, input }) => ({
      id,
      function: { name, arguments: JSON.stringify(input) },
    }))
    messages.push({ role: 'assistant', tool_calls })
    for (const { id, input } of calls) {
      messages.push({ role: 'tool', tool_call_id: id, content: JSON.stringify(resultOf(input, script.resultChars)) })
    }
    return body
  })
}

/** `post` sends one body and reads the response to its end. `prepare` puts a body into the form that it takes. */
export const floorOf =
  <Body>(prepare: (json: string) => Body, post: (body: Body) => Promise<void>): Contender =>
  async (_, shape) => {
    const keyOf = ({ rounds, deltas }: Script): string => `${rounds} ${deltas}`
    const prebuilt = new Map([[keyOf(shape), bodiesOf(shape).map(prepare)]])
    return async (script, onText) => {
      const bodies = prebuilt.get(keyOf(script)) ?? bodiesOf(script).map(prepare)
      prebuilt.set(keyOf(script), bodies)
      for (const body of bodies) await post(body)
      onText(answerOf(script))
    }
  }
