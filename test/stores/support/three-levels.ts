import { Agent, ToolError, tool } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { journal } from './shop.js'

const input = { type: 'object', properties: { input: { type: 'string' } }, required: ['input'] }

/** What each agent calls, one reply after another. */
const PLANS = { lead: ['manager'], manager: ['pay', 'clerk'], clerk: ['pay', 'pay_large'] }

/**
 * A lead, a manager below it and a clerk below that. Payments go into the journal `payments` and model calls into
 * `replies`, under names that follow from the request alone, so an agent that starts again from nothing shows there.
 */
export function threeLevels({ store, dir }) {
  const payments = journal(dir, 'payments')
  const paying = {
    input,
    description: 'Pays.',
    execute({ input: job }) {
      payments.add(job)
      return 'Paid.'
    },
    recover({ input: job }) {
      if (payments.lines().includes(job)) return 'Paid.'
      throw ToolError.cancelled('It was not paid.')
    },
  }
  const tools = [tool({ name: 'pay', ...paying }), tool({ name: 'pay_large', ...paying, needsApproval: true })]

  /** The model asks again for a call that was cancelled. */
  const agentOf = (name, below, options = {}) => {
    const reply = ({ messages }) => {
      const task = messages[0].content[0].text
      const results = messages.filter(({ role }) => role === 'tool')
      const next = PLANS[name][results.filter(({ isError }) => !isError).length]
      journal(dir, 'replies').add(`${task} ${results.length}`)
      return next ? { toolCalls: [{ name: next, input: { input: `${task}/${next}` } }] } : `${name} is done`
    }
    const delegates = below ? [below.asTool({ name: below.name, description: 'Takes a task.' })] : []
    return new Agent({ name, model: new ScriptedModel(reply), tools: [...tools, ...delegates], ...options })
  }
  return agentOf('lead', agentOf('manager', agentOf('clerk')), { store })
}
