import type { MemoryStore } from 'loopwright'
import { summarizeLog } from '../../src/log/summary.js'
import { remote, sleep } from '../core/helpers.js'
import type { World } from './world.js'

/** Stored sizes are reported this many times too large, so that checkpoints come every few turns. */
const BYTE_SCALE = 20
const LEASE_MS = 150

const scaled = (position) => ({ ...position, bytes: position.bytes * BYTE_SCALE })

/**
 * One process's connection to the shared store. It is slow at times, and a write can fail. Once the process has died,
 * nothing that it does reaches the store or the world, and its leases expire.
 */
export class Process {
  dead = false
  readonly store
  readonly #world: World
  readonly #shared: MemoryStore
  readonly #leases = new Set()

  constructor(world: World, shared: MemoryStore) {
    this.#world = world
    this.#shared = shared
    const own = {
      open: (id, options) => this.#open(id, options),
      read: async (id, options) => {
        const slice = await this.#reach(() => shared.read(id, options))
        return { ...slice, position: scaled(slice.position) }
      },
      status: (id) => this.#reach(() => shared.status(id)),
      send: (id, item) =>
        this.#reach(async () => {
          await shared.send(id, item)
          if (item.type === 'message' && !id.startsWith('loopwright:') && !item.body.origin)
            world.accepted.add(item.body.input[0].text)
          if (world.strikes(0.2)) this.kill()
        }),
    }
    this.store = new Proxy(remote(shared), { get: (target, name) => own[name] ?? target[name] })
  }

  kill() {
    if (this.dead) return
    this.dead = true
    this.#world.count('crash')
    this.#world.lastLossAt = Date.now()
    for (const lease of this.#leases) setTimeout(() => lease.release(), LEASE_MS)
  }

  checkAlive() {
    if (this.dead) throw new Error('The process has died.')
  }

  async #reach(operation) {
    if (this.#world.dice.chance(0.2)) await sleep(this.#world.dice.upTo(5))
    this.checkAlive()
    return operation()
  }

  async #open(id: string, options) {
    const onBusy = () => this.dead || options?.onBusy?.()
    const lease = await this.#reach(() => this.#shared.open(id, { ...options, onBusy }))
    if (this.dead) await lease.release()
    this.checkAlive()
    this.#leases.add(lease)
    return {
      ...lease,
      position: scaled(lease.position),
      inbox: { watch: lease.inbox.watch, remove: (ids) => this.#reach(() => lease.inbox.remove(ids)) },
      publish: (draft) => this.#reach(() => lease.publish(draft)),
      append: (entries, summary) => this.#reach(() => this.#append(id, lease, entries, summary)),
      release: () => this.#reach(() => this.#leases.delete(lease) && lease.release()),
    }
  }

  async #append(id: string, lease, entries, summary) {
    const world = this.#world
    const isFork = entries[0].type === 'forked'
    const fault = world.strikes(0.02) && world.dice.pick(['crash', 'crash', 'crash', 'failed write', 'lost lease'])
    if (fault) world.lastLossAt = Date.now()
    if (fault === 'lost lease') await lease.release()
    // A fork that is cut off is refused as damaged, by design.
    const kept = fault && !isFork ? entries.slice(0, world.dice.upTo(entries.length)) : entries
    const isTorn = kept.length < entries.length
    const stored = isTorn ? summarizeLog([...(await this.#shared.read(id)).entries, ...kept]) : summary
    const position = await lease.append(kept, stored)
    if (!isFork) for (const entry of kept) world.stored(entry, id)
    if (!fault) return scaled(position)
    if (isTorn && kept.length) world.count('torn batch')
    if (fault === 'crash') this.kill()
    throw new Error('The disk is gone.')
  }
}
