// A workflow's code must take the same path each time that it runs again.
import { Agent, MemoryStore, ToolError, tool, workflow } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { describe, expect, it } from 'vitest'
import { z } from 'zod'
import { seeded } from '../support/mocks/server.js'
import { calls, counting, failure, promptOf, sleep } from './helpers.js'

const answering = ({ pending }, value: unknown = true) => ({ answers: { [pending[0].id]: value } })

/** One session of a workflow whose code a deploy can replace. */
function deployed() {
  const store = new MemoryStore()
  return (run) => workflow({ name: 'w', store, run }).session('s')
}

describe('the order of outcomes', () => {
  it('gives a race between branches of several steps the same winner', async () => {
    const booked = []
    const made = workflow({
      name: 'w',
      async run(flow) {
        const long = async () => {
          for (const name of ['a', 'b', 'c']) await flow.step(name, () => name)
          return 'long'
        }
        const winner = await Promise.race([flow.step('short', () => sleep(20).then(() => 'short')), long()])
        await flow.step(`book-${winner}`, () => void booked.push(winner))
        await flow.wait(`confirm-${winner}`, z.boolean())
        return winner
      },
    })
    expect([(await made.resume(answering(await made('x')))).output, booked]).toEqual(['long', ['long']])
  })

  it.each(Array.from({ length: 25 }, (_, seed) => seed + 1))(
    'gives a pool of workers the same jobs, seed %i',
    async (seed) => {
      const random = seeded(seed)
      const pause = async () => {
        if (random() < 0.3) await sleep(1)
        for (let ticks = random() * 20; ticks > 0; ticks--) await undefined
      }
      const helper = new Agent({ model: new ScriptedModel(() => pause().then(() => '{"n": 1}')) })
      const paths = []
      const made = workflow({
        name: 'w',
        async run(flow) {
          const jobs = [0, 1, 2, 3, 4, 5, 6, 7, 8]
          const path = []
          const nested = async (depth, step) => (depth ? nested(depth - 1, step) : step())
          const worker = async (id) => {
            for (let job = jobs.shift(); job !== undefined; job = jobs.shift()) {
              const name = `${id}-${job}`
              const output = z.object({ n: z.number() })
              await nested(id, () => (job % 3 ? flow.step(name, pause) : flow.agent(name, helper, 'Go', { output })))
              path.push(name)
            }
          }
          await Promise.all([0, 1, 2].map(worker))
          paths.push(path.join())
          return flow.wait('end', z.boolean())
        },
      })
      const { output, toolCalls } = await made.resume(answering(await made('x')))
      expect([output, toolCalls.length, new Set(paths).size]).toEqual([true, 10, 1])
    },
  )

  it('lets every step that failed together run again in one resume', async () => {
    let isDown = true
    const fetch = () => {
      if (isDown) throw new Error('It is down.')
      return 1
    }
    const run = (flow) => Promise.all(['a', 'b', 'c'].map((name) => flow.step(name, fetch, { readOnly: true })))
    const made = workflow({ name: 'w', run })
    await failure(made('x'))
    isDown = false
    expect((await made.resume()).output).toEqual([1, 1, 1])
  })
})

describe('a step whose error failed the run', () => {
  const GUARDED = { needsApproval: true }
  function trip(bookHotel, options = {}, { undoes = true } = {}) {
    const done = []
    const made = workflow({
      name: 'trip',
      async run(flow) {
        await flow.step('flight', () => void done.push('flight'))
        const hotel = flow.step('hotel', () => bookHotel(done), options)
        const mail = flow.step('think', () => sleep(5)).then(() => flow.step('mail', () => void done.push('mail')))
        const [booked] = await Promise.allSettled([hotel, mail])
        if (booked.status === 'fulfilled') return flow.step('charge', () => void done.push('charge'))
        if (undoes) await flow.step('cancel', () => void done.push('cancel'))
        throw booked.reason
      },
    })
    return { made, done }
  }
  function failingOnce(error) {
    let tries = 0
    return (done) => {
      if (!tries++) throw error
      done.push('hotel')
    }
  }

  it('cancels a step that is approved after the run has failed for good', async () => {
    const done = []
    const run = (flow) =>
      Promise.all([flow.wait('terms', z.boolean()), flow.step('charge', () => void done.push('charge'), GUARDED)])
    const made = workflow({ name: 'w', run })
    const [terms, charge] = (await made('x')).pending
    await failure(made.resume({ decisions: { [terms.id]: { approved: false } } }))
    const error = await failure(made.resume({ decisions: { [charge.id]: { approved: true } } }))
    expect(error.result.toolCalls.map(({ status }) => status)).toEqual(['denied', 'cancelled'])
    expect([done, (await made.status()).pending]).toEqual([[], []])
  })

  it('keeps the approval of such a step, in case the code gets further later', async () => {
    let isFixed = false
    const done = []
    const check = () => {
      if (!isFixed) throw new Error('A bug.')
    }
    const run = (flow) =>
      Promise.all([
        flow.wait('terms', z.boolean()).then(check),
        flow.step('charge', () => void done.push('charge'), GUARDED),
      ])
    const made = workflow({ name: 'w', run })
    const [terms, charge] = (await made('x')).pending
    await failure(made.resume({ answers: { [terms.id]: true }, decisions: { [charge.id]: { approved: true } } }))
    expect(done).toEqual([])
    isFixed = true
    expect([(await made.resume()).stopReason, done]).toEqual(['completed', ['charge']])
  })

  it('does not run again once the code has undone earlier steps', async () => {
    const { made, done } = trip(failingOnce(ToolError.business('No rooms.')))
    const errors = [await failure(made('x')), await failure(made.resume()), await failure(made.resume())]
    expect(errors.map(({ code }) => code)).toEqual(['step_failed', 'step_failed', 'step_failed'])
    expect(done).toEqual(['flight', 'mail', 'cancel'])
  })

  it('stays failed for that code when its unknown outcome is found', async () => {
    let lookUps = 0
    const { made, done } = trip(failingOnce(ToolError.unknown('Timeout.')), { recover: () => lookUps++ > 0 })
    const errors = [await failure(made('x')), await failure(made.resume()), await failure(made.resume())]
    expect(errors.map(({ code }) => code)).toEqual(['step_unknown', 'step_unknown', 'step_unknown'])
    expect([done, errors[2].result.toolCalls[1].status]).toEqual([['flight', 'mail', 'cancel'], 'ok'])
  })

  it('runs again if the later side effects did not depend on it', async () => {
    const { made, done } = trip(failingOnce(ToolError.business('No rooms.')), {}, { undoes: false })
    await failure(made('x'))
    expect([(await made.resume()).stopReason, done]).toEqual(['completed', ['flight', 'mail', 'hotel', 'charge']])
  })
})

describe('after a deploy', () => {
  it('takes an answer when a step was added before the wait', async () => {
    const sessionWith = deployed()
    const paused = await sessionWith((flow) => flow.wait('review', z.string()))('x')
    const notified = []
    const session = sessionWith(async (flow) => {
      await flow.step('notify', () => void notified.push(1))
      return flow.wait('review', z.string())
    })
    expect([(await session.resume(answering(paused, 'fine'))).output, notified]).toEqual(['fine', [1]])
  })

  it('says what the code threw on its way to the wait, and keeps the wait', async () => {
    const sessionWith = deployed()
    const review = (flow) => flow.wait('review', z.string())
    const paused = await sessionWith(review)('x')
    const broken = sessionWith(() => JSON.parse('null').name)
    expect((await failure(broken.resume(answering(paused, 'fine')))).message).toMatch(/threw.*"review".*reading 'name'/)
    expect((await sessionWith(review).resume(answering(paused, 'fine'))).output).toBe('fine')
  })

  it('replays a finished step whose tool was renamed', async () => {
    const sessionWith = deployed()
    const paying = (pay) => async (flow) => [await flow.tool('pay', pay, {}), await flow.wait('ok', z.boolean())]
    const paused = await sessionWith(paying(counting('pay', () => 'old')))('x')
    const session = sessionWith(paying(counting('send_payment', () => 'new')))
    expect((await session.resume(answering(paused))).output).toEqual(['old', true])
  })

  it('continues an agent that ran out of rounds, once it has more', async () => {
    const sessionWith = deployed()
    const work = tool({ name: 'work', description: 'Works.', input: z.object({ n: z.number() }), execute: () => 'ok' })
    const model = new ScriptedModel([calls(['work', { n: 1 }]), calls(['work', { n: 2 }]), 'Done.'])
    const within = (maxRounds) => async (flow) =>
      (await flow.agent('job', new Agent({ model, tools: [work] }), 'Go', { limits: { maxRounds } })).text
    await failure(sessionWith(within(2))('x'))
    expect((await failure(sessionWith(within(2)).resume())).message).toContain('max_rounds')
    expect((await sessionWith(within(5)).resume()).output).toBe('Done.')
    expect(promptOf(model)).toContain('You can use tools again')
  })
})

describe('what a step threw', () => {
  class CardError extends Error {
    override name = 'CardError'
    code = 'card_declined'
    response = { status: 402 }
  }
  const charge = () => {
    throw new CardError('It was declined.')
  }

  it('looks the same to the code before and after a pause', async () => {
    const seen = []
    const run = async (flow) => {
      const { cause } = await failure(flow.step('charge', charge))
      seen.push({ ...cause, message: cause.message, isOriginal: cause instanceof CardError })
      await flow.wait('other-card', z.boolean())
    }
    const deploy = deployed()
    await deploy(run).resume(answering(await deploy(run)('x')))
    const copy = {
      name: 'CardError',
      code: 'card_declined',
      status: 402,
      message: 'It was declined.',
      isOriginal: false,
    }
    expect(seen).toEqual([copy, copy, copy])
  })

  it('is still there, with its stack, for whoever gets the failure of the run', async () => {
    const error = await failure(workflow({ name: 'w', run: (flow) => flow.step('charge', charge) })('x'))
    expect(error.cause.cause).toBeInstanceOf(CardError)
    expect(error.call.error.cause).toBe(error.cause.cause)
  })
})

describe('a step that is asked for after the code has returned', () => {
  it('does not run, and raises a warning that names it', async () => {
    const done = []
    const notify = async (flow) => {
      await flow.step('look-up', () => sleep(5))
      await flow.step('mail', () => void done.push('mail'))
    }
    const made = workflow({ name: 'w', run: (flow) => void notify(flow) })
    const warnings = []
    made.on('warning', (warning) => warnings.push(warning))
    await made('x')
    expect(done).toEqual([])
    expect(warnings).toMatchObject([{ code: 'step_skipped', message: expect.stringContaining('"mail"') }])
  })
})
