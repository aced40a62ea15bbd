// Processes that user code can kill, on one store.
import { Agent, MemoryStore, textOf } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { calls, counting, gate, never, remote, sleep } from './helpers.js'

/** Each attempt runs in a new process, which `ownerIn` sets up. Once it has called `die`, nothing more reaches the store. */
export function machine(ownerIn) {
  const shared = new MemoryStore()
  const world = { payments: 0, crashes: 0, shared }
  async function attempt(call) {
    const died = gate()
    const leases = []
    let isDead = false
    const ifAlive =
      (operation) =>
      async (...args) =>
        isDead ? never() : operation(...args)
    const own = {
      send: ifAlive((id, item) => shared.send(id, item)),
      open: ifAlive(async (id, options) => {
        const lease = await shared.open(id, options)
        leases.push(lease)
        if (isDead) return lease.release().then(never)
        const inbox = { ...lease.inbox, remove: ifAlive(lease.inbox.remove) }
        return { ...lease, inbox, signal: undefined, append: ifAlive(lease.append) }
      }),
    }
    const store = new Proxy(remote(shared), { get: (target, name) => own[name] ?? target[name] })
    const die = () => {
      if (!isDead) world.crashes++
      isDead = true
      Promise.all(leases.map((lease) => lease.release())).then(() => died.open())
    }
    const pay = () => void (isDead || world.payments++)
    const session = ownerIn({ store, die, pay, world }).session('s')
    const outcome = await Promise.race([died.opened, call(session).catch((error) => error)])
    // Background work goes on after the call.
    while (!isDead && (await shared.sessions({ state: 'running' })).sessions.length) await sleep(1)
    await sleep(1)
    return isDead ? died.opened : { outcome }
  }
  async function untilItLives(call) {
    for (let tries = 0; tries < 15; tries++) {
      const lived = await attempt(call)
      if (lived) return lived.outcome
    }
    throw new Error('The process dies every time.')
  }
  return { world, attempt, untilItLives }
}

const isAsked = (messages) => textOf(messages.findLast(({ origin }) => !origin).content) === 'Pay'
export const modelFor = (...list) => new ScriptedModel(({ messages }) => (isAsked(messages) ? calls(...list) : 'Done.'))

/** An agent that pays, and then calls `check`. */
export function payer({ store, pay }, checkOptions = {}, options = {}) {
  const tools = [counting('pay', pay, { sequential: true }), counting('check', undefined, checkOptions)]
  return new Agent({ name: 'payer', model: modelFor('pay', 'check'), store, tools, ...options })
}

export function listening(agent, type, listener) {
  agent.on(type, listener)
  return agent
}

export const sweep = (session) => session.resume({ onlyInterrupted: true })
export const hello = (session) => session('Hello')
