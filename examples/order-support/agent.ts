// npm run dev                          the console, on a scripted server that needs no key
// MODEL=openai:MODEL_ID npm run dev    the same with a real model; also bedrock:MODEL_ID and ollama:MODEL_ID
// npm run eval                         runs the cases below
import { Agent } from 'loopwright'
import type { EvalCase } from 'loopwright/testing'
import { modelNamed } from './models.js'
import { askCustomer, queryOrder, refundWithApproval, systemPrompt } from './tools.js'

export const agent = new Agent({
  name: 'order-support',
  description: 'Looks up orders and refunds them. A refund of more than $100 needs your approval.',
  model: await modelNamed(process.env.MODEL, 35),
  systemPrompt,
  tools: [queryOrder, refundWithApproval, askCustomer],
})

/** The console offers these in an empty chat. */
export const starters = ['Where is order A123?', 'Order B456 arrived broken. Please refund it.', 'My parcel is late.']

export const cases: EvalCase[] = [
  {
    input: 'Where is order A123?',
    expect: { calls: [{ name: 'query_order', input: { orderId: 'A123' } }], otherCalls: 'none', text: /customs/i },
  },
  {
    input: 'Please refund order A123.',
    toolResults: { refund_order: { refundedUsd: 49 } },
    expect: { calls: ['query_order', 'refund_order'], inOrder: true, text: '49' },
  },
  { input: 'Please refund order B456.', expect: { stopReason: 'paused', calls: ['refund_order'] } },
]
