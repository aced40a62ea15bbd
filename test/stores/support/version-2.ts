import { Agent, slidingWindow, ToolError, tool, workflow } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'

export const VERSION_2_ID = 'Sample/订单 2'

const input = { type: 'object', properties: { amount: { type: 'number' } } }

/** The agent that wrote the version 2 sample. Every payment that it makes is added to `payments`. */
export function version2Agent(store, replies, payments = []) {
  const pay = tool({
    name: 'pay',
    description: 'Pays.',
    input,
    async execute({ amount }, { notes, state }) {
      await notes.set('receipt', `r_${amount}`)
      state.set('paid', [...(state.get('paid') ?? []), amount])
      payments.push(amount)
      return amount === 13 ? ToolError.unknown('No answer.') : { paid: state.get('paid') }
    },
  })
  const claim = workflow({
    name: 'claim',
    async run(flow) {
      await flow.tool('deposit', pay, { amount: 5 })
      return flow.tool('rest', pay, { amount: await flow.wait('amount', { type: 'number' }) })
    },
  })
  const clerk = new Agent({ name: 'clerk', model: new ScriptedModel(() => 'It is lost.') })
  const tools = [
    pay,
    tool({ name: 'refund', description: 'Refunds.', input, needsApproval: true, execute: (it) => it }),
    claim.asTool({ name: 'claim', description: 'Files a claim.' }),
    clerk.asTool({ name: 'search', description: 'Searches.', background: true }),
  ]
  const model = new ScriptedModel(replies, { pricing: { input: 1000, output: 2000 } })
  const context = slidingWindow({ maxTurns: 4 })
  return { model, agent: new Agent({ name: 'support', model, tools, store, context, retry: { baseDelayMs: 1 } }) }
}
