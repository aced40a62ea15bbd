import { Agent, textOf, tool } from 'loopwright'
import { codeMode } from 'loopwright/code-mode'
import { ScriptedModel } from 'loopwright/testing'
import { z } from 'zod'

/** A model that runs the user's message as a script, and then answers with the text that it got back. */
export const scriptingModel = () =>
  new ScriptedModel(({ messages }) => {
    const last = messages.at(-1)!
    const text = textOf(last.content)
    return last.role === 'user' && !last.origin ? { toolCalls: [{ name: 'run_code', input: { code: text } }] } : text
  })

/** An agent whose scripts can call these tools. */
export function scriptingAgent(tools, { middleware = [], store = undefined, ...limits } = {}) {
  return new Agent({ model: scriptingModel(), store, middleware: [...middleware, codeMode({ tools, ...limits })] })
}

/** A tool that takes an `id`. */
export const idTool = (name, execute, options = {}) =>
  tool({ name, description: `The tool ${name}.`, input: z.object({ id: z.string() }), execute, ...options })
