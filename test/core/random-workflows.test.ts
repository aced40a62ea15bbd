// Seeded programs that nest every way of combining steps. A step's name holds the path that led to it, so a replay that
// takes another path makes the same side effect under a new name.
import { Agent, MemoryStore, ToolError, workflow } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import pLimit from 'p-limit'
import { expect, it } from 'vitest'
import { z } from 'zod'
import { seeded } from '../support/mocks/server.js'
import { counting, onRequest, remote, sleep } from './helpers.js'

const LEAVES = ['step', 'step', 'step', 'failing', 'wait', 'approval', 'agent']
const WRAPPERS = ['catch', 'saga', 'finally', 'nested']
const GROUPS = ['sequence', 'all', 'race', 'any', 'pool', 'limit']

function randomProgram(random: () => number, leftOut: string[] = []) {
  let count = 0
  const pick = (kinds: string[]) => {
    const list = kinds.filter((kind) => !leftOut.includes(kind))
    return list[Math.floor(random() * list.length)]
  }
  const node = (depth: number) => {
    const kind = depth && random() > 0.15 ? pick([...WRAPPERS, ...GROUPS]) : pick(LEAVES)
    const size = GROUPS.includes(kind) ? 2 + Math.floor(random() * 2) : Number(WRAPPERS.includes(kind))
    return { id: `n${count++}`, kind, parts: Array.from({ length: size }, () => node(depth - 1)) }
  }
  return { id: 'top', kind: 'sequence', parts: [node(3), { id: 'end', kind: 'wait' }] }
}

function interpreter(world: { effects: string[]; isDown: boolean }, random: () => number) {
  const travel = async () => {
    if (random() < 0.5) await sleep(random() * 3)
    for (let ticks = random() * 30; ticks > 0; ticks--) await undefined
  }
  const act = (id: string) => () => travel(void world.effects.push(id))
  const run = async (flow, { id, kind, parts }) => {
    const effect = (of: string, path = '', options?) => flow.step(`${of} ${path}`, act(of), options)
    const part = (one) => run(flow, one)
    const winner = () => Promise[kind](parts.map((one, index) => part(one).then(() => index)))
    const kinds = {
      step: () => effect(id),
      approval: () => effect(id, '', { needsApproval: true }),
      failing: () => flow.step(id, () => travel().then(() => (world.isDown ? ToolError.business('No.') : act(id)()))),
      wait: () => flow.wait(id, z.boolean()),
      agent() {
        const tools = [counting('work', act(id), { needsApproval: id.length % 2 === 0 })]
        const model = new ScriptedModel((request) =>
          travel().then(() => onRequest(['work', { n: Number(id.slice(1)) }])(request)),
        )
        return flow.agent(id, new Agent({ model, tools }), 'Go.')
      },
      async sequence() {
        for (const one of parts) await part(one)
      },
      all: () => Promise.all(parts.map(part)),
      race: async () => effect(id, await winner()),
      any: async () => effect(id, await winner()),
      limit: () => pLimit(2).map(parts, part),
      pool() {
        const jobs = [...parts]
        const work = async (worker: string) => {
          for (let job = jobs.shift(); job; job = jobs.shift())
            await effect(`${job.id} taken`, worker).then(() => part(job))
        }
        return Promise.all(['a', 'b'].map(work))
      },
      catch: async () => effect(id, await part(parts[0]).then(String, (error) => error.call?.name)),
      async saga() {
        await part(parts[0]).catch((error) => effect(id, 'undo').then(() => Promise.reject(error)))
        await effect(id, 'commit')
      },
      finally: () => part(parts[0]).finally(() => effect(id)),
      nested: () => flow.agent(id, workflow({ name: id, run: (inner) => run(inner, parts[0]) }), 'Go.'),
    }
    await kinds[kind]()
  }
  return run
}

it.concurrent.each(Array.from({ length: 60 }, (_, index) => index + 1))(
  'no side effect repeats over pauses, failures and resumes, seed %i',
  async (seed) => {
    const random = seeded(seed * 7919)
    const [program, store, world] = [randomProgram(random), new MemoryStore(), { effects: [], isDown: true }]
    const run = (flow) => interpreter(world, random)(flow, program)
    const limits = { toolConcurrency: seed % 3 ? 8 : 2 }
    const connect = () => workflow({ name: 'w', store: remote(store), limits, run }).session('s')

    let result = await connect()('Go.').catch((error) => error)
    for (let failures = 0; result.stopReason !== 'completed' && failures < 3; ) {
      const reply = { decisions: {}, answers: {} }
      if (result instanceof Error) {
        expect(['step_failed', 'workflow_failed']).toContain(result.code)
        world.isDown = false
        failures++
      } else {
        const { id, kind } = result.pending[Math.floor(random() * result.pending.length)]
        if (kind === 'answer') reply.answers[id] = true
        else reply.decisions[id] = { approved: random() < 0.85 }
      }
      result = await connect()
        .resume(reply)
        .catch((error) => error)
    }
    expect(world.effects).toEqual([...new Set(world.effects)])
  },
)

// What runs again takes its own time, so a race with it may have another winner. Each program leaves out one or the other.
const UNORDERED = [
  ['race', 'any', 'pool'],
  ['agent', 'nested', 'wait', 'approval', 'failing'],
]

it.concurrent.each(Array.from({ length: 40 }, (_, index) => index + 1))(
  'no side effect repeats when the run is regenerated, seed %i',
  async (seed) => {
    const random = seeded(seed * 7919)
    const [program, world] = [randomProgram(random, UNORDERED[seed % 2]), { effects: [], isDown: true }]
    const run = (flow) => interpreter(world, random)(flow, program)
    const session = workflow({ name: 'w', limits: { toolConcurrency: seed % 3 ? 8 : 2 }, run }).session('s')
    for (let times = 0; times < 3; times++) {
      let result = await session('Go.').catch((error) => error)
      while (result.stopReason === 'paused') {
        const [{ id, kind }] = result.pending
        const reply = kind === 'answer' ? { answers: { [id]: true } } : { decisions: { [id]: { approved: true } } }
        result = await session.resume(reply).catch((error) => error)
      }
      if (result instanceof Error) expect(['step_failed', 'workflow_failed']).toContain(result.code)
      world.isDown = false
      await session.rewind({ before: (await session.runs())[0].runId })
    }
    expect(world.effects).toEqual([...new Set(world.effects)])
  },
)
