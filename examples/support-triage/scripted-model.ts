import { ScriptedModel } from 'loopwright/testing'

const call = (name: string, input = {}) => ({ toolCalls: [{ name, input }] })

/** Stands in for a real model. It answers from the request alone, so any process can continue a conversation. */
export const scriptedModel = (): ScriptedModel =>
  new ScriptedModel(({ system = '', messages }) => {
    const succeeded = (name: string) => messages.some((one) => one.role === 'tool' && one.name === name && !one.isError)
    if (system.includes('front desk')) return call('transfer_to_billing')
    if (system.includes('refund policy')) return 'Yes: damaged goods are refunded.'
    if (!succeeded('ask_policy')) return call('ask_policy', { input: 'Order A123 arrived broken. Can we refund it?' })
    if (!succeeded('refund')) return call('refund', { orderId: 'A123' })
    return messages.at(-1)?.role === 'tool' ? 'I have refunded order A123.' : 'It takes about three days.'
  })
