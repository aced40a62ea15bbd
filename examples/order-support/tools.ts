import { ToolError, tool } from 'loopwright'
import { z } from 'zod'

export const systemPrompt = 'You help customers with their orders. Look an order up before you speak about it.'

const orders = new Map([
  ['A123', { item: 'Desk lamp', totalUsd: 49, status: 'delayed', tracking: ['Left Leipzig', 'Held at customs'] }],
  ['B456', { item: 'Keyboard', totalUsd: 120, status: 'delivered', tracking: ['Left Leipzig', 'Signed for'] }],
])

const orderId = z.string().describe('Order number, such as A123')

function findOrder(id: string) {
  const order = orders.get(id)
  if (!order) throw ToolError.business(`There is no order ${id}.`)
  return order
}

export const queryOrder = tool({
  name: 'query_order',
  description: 'Look up the current status of an order. Use it when a customer asks where an order is.',
  input: z.object({
    orderId,
    includeLogistics: z.boolean().default(false).describe('Also return the tracking history'),
  }),
  readOnly: true,
  execute: ({ orderId, includeLogistics }) => {
    const { tracking, ...order } = findOrder(orderId)
    return includeLogistics ? { ...order, tracking } : order
  },
})

// Not marked readOnly or idempotent, so the loop never runs a call of it twice.
export const refundOrder = tool({
  name: 'refund_order',
  description: 'Refund an order in full. Use it only when the customer has asked for a refund.',
  input: z.object({ orderId, reason: z.string().describe("The customer's reason, in a few words") }),
  execute: ({ orderId }) => {
    const order = findOrder(orderId)
    if (order.status === 'refunded') throw ToolError.business(`Order ${orderId} has already been refunded.`)
    order.status = 'refunded'
    return { refundedUsd: order.totalUsd }
  },
})

/** The same, but a person must approve a refund of more than $100. */
export const refundWithApproval: typeof refundOrder = {
  ...refundOrder,
  needsApproval: ({ orderId }) => (orders.get(orderId)?.totalUsd ?? 0) > 100,
}

export const askCustomer = tool({
  name: 'ask_customer',
  description: 'Ask the customer a question. Use it when you need an order number and do not have one.',
  input: z.object({ question: z.string() }),
  answer: z.string(),
})
