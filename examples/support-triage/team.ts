import { Agent, type Model, type Store, ToolError, tool } from 'loopwright'
import { z } from 'zod'

/** The payment provider. It can look a refund up by the key that it was made with. */
export interface Payments {
  refund(orderId: string, key: string): Promise<string>
  /** If there is no such refund, it must also cancel the key, so that a request still on its way is refused. */
  findRefund(key: string): Promise<string | undefined>
}

/** A front desk that hands each customer to a specialist. Refunds need a person's approval. */
export function supportTeam(model: Model, store: Store, payments: Payments): Agent {
  const refund = tool({
    name: 'refund',
    description: 'Refund an order in full. Check the policy first.',
    input: z.object({ orderId: z.string() }),
    needsApproval: true,
    execute: ({ orderId }, { idempotencyKey }) => payments.refund(orderId, idempotencyKey),
    // After a crash in the middle of a refund, this finds out whether it was made.
    async recover(_input, { idempotencyKey }) {
      const refundId = await payments.findRefund(idempotencyKey)
      if (refundId === undefined) throw ToolError.cancelled('No refund was made.')
      return refundId
    },
  })

  const policy = new Agent({
    name: 'policy',
    model,
    systemPrompt: 'You know the refund policy: damaged goods are refunded within 30 days.',
  })
  const billing = new Agent({
    name: 'billing',
    description: 'Handles refunds and invoices.',
    model,
    systemPrompt: 'You handle billing. Hand other topics back to triage.',
    tools: [policy.asTool({ name: 'ask_policy', description: 'Says whether the policy allows a refund.' }), refund],
    handoffs: () => [triage],
  })
  const shipping = new Agent({
    name: 'shipping',
    description: 'Handles parcels that are late or lost.',
    model,
    systemPrompt: 'You handle shipping. Hand other topics back to triage.',
    handoffs: () => [triage],
  })
  const triage = new Agent({
    name: 'triage',
    description: 'Finds the right specialist.',
    model,
    store,
    systemPrompt: 'You are the front desk. Hand the customer to the right specialist.',
    handoffs: [billing, shipping],
  })
  return triage
}
