// Support triage: the front desk hands a customer to billing, whose refund waits for a person's approval.
import assert from 'node:assert/strict'
import { MemoryStore } from 'loopwright'
import { timeline } from 'loopwright/inspect'
import { scriptedModel } from './scripted-model.js'
import { type Payments, supportTeam } from './team.js'

const refunds = new Map<string, string>()
const payments: Payments = {
  async refund(orderId, key) {
    refunds.set(key, `refund-of-${orderId}`)
    return `refund-of-${orderId}`
  },
  findRefund: async (key) => refunds.get(key),
}

// With a FileStore or a PostgresStore, each of the three requests below can come to another process, days apart.
const store = new MemoryStore()
const conversation = () => supportTeam(scriptedModel(), store, payments).session('customer-42')

const { agent, pending } = await conversation()('Order A123 arrived broken. I want my money back.')
console.log(`${agent} asks for approval of`, pending)
assert.equal(refunds.size, 0)

const decisions = Object.fromEntries(pending.map(({ id }) => [id, { approved: true }]))
console.log(timeline(await conversation().resume({ decisions })))

// Billing stays the active agent, so the next question goes straight to it.
const next = await conversation()('When will I have it?')
console.log(`${next.agent}: ${next.text}`)
assert.deepEqual([next.agent, refunds.size], ['billing', 1])
