// A shop's assistant. Its model follows a script, so the example needs no key: put your own model in its place.
import { appendFileSync, existsSync, readFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { Agent, type ModelIO, type ModelRequest, type Store, ToolError, textOf, tool } from 'loopwright'
import { ScriptedModel, type ScriptedReply } from 'loopwright/testing'
import { z } from 'zod'

const BANK_DELAY_MS = 4_000

/** `ledger` is a file that stands in for the bank, with one line for each refund. */
export function shopAgent(store: Store, ledger: string): Agent {
  const refund = tool({
    name: 'refund',
    description: 'Refund an order in full.',
    input: z.object({ orderId: z.string() }),
    needsApproval: true,
    async execute({ orderId }, { idempotencyKey }) {
      appendFileSync(ledger, `${orderId} ${idempotencyKey}\n`)
      await sleep(BANK_DELAY_MS)
      return `Order ${orderId} is refunded.`
    },
    recover({ orderId }, { idempotencyKey }) {
      const isPaid = existsSync(ledger) && readFileSync(ledger, 'utf8').includes(idempotencyKey)
      if (!isPaid) throw ToolError.cancelled('No refund was made.')
      return `Order ${orderId} is refunded.`
    },
  })
  const askUser = tool({
    name: 'ask_user',
    description: 'Ask the user a question, when you cannot go on without the answer.',
    input: z.object({ question: z.string() }),
    answer: z.string().min(1),
  })
  const getTimeZone = tool({
    name: 'get_time_zone',
    description: "Read the time zone of the user's browser.",
    input: z.object({}),
    answer: z.string(),
  })
  return new Agent({ name: 'shop', model: new ScriptedModel(script), store, tools: [refund, askUser, getTimeZone] })
}

async function script({ messages }: ModelRequest, io: ModelIO): Promise<ScriptedReply> {
  const last = messages.findLast((message) => message.role !== 'user' || !message.origin)
  const said = textOf(last?.content ?? [])
  if (last?.role === 'tool') {
    if (last.isError) return 'All right, I have left it.'
    if (last.name === 'refund') return `${said} The money will arrive in three days.`
    return last.name === 'ask_user' ? `One chair in ${said}, coming up.` : `We deliver at noon, ${said} time.`
  }
  const orderId = /\b[A-Z]\d{3}\b/.exec(said)?.[0]
  if (orderId) return { text: 'I can refund that.', toolCalls: [{ name: 'refund', input: { orderId } }] }
  if (/chair/i.test(said)) return { toolCalls: [{ name: 'ask_user', input: { question: 'Which colour?' } }] }
  if (/deliver/i.test(said)) return { toolCalls: [{ name: 'get_time_zone' }] }
  if (!/catalogue/i.test(said))
    return 'Try "Refund A123", "Order a chair", "When do you deliver?" or "Read the catalogue".'
  for (let item = 1; item <= 300; item++) {
    io.emit({ type: 'text', text: `Item ${item}. ` })
    await sleep(100, undefined, { signal: io.signal })
  }
  return 'That is all.'
}
