// A workflow's code must take the same path each time that it runs again.
import { Agent, MemoryStore, ToolError, tool, workflow } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import pLimit from 'p-limit'
import { describe, expect, it, onTestFinished, vi } from 'vitest'
import { z } from 'zod'
import { seeded } from '../support/mocks/server.js'
import { approve, calls, counting, failure, promptOf, sleep } from './helpers.js'

const answering = ({ pending }, value: unknown = true) => ({ answers: { [pending[0].id]: value } })

/** One session of a workflow whose code a deploy can replace. */
function deployed() {
  const store = new MemoryStore()
  return (run) => workflow({ name: 'w', store, run }).session('s')
}

/** Makes timers and the date virtual. The function that it returns moves them on until some work has ended. */
function virtualTime() {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'Date'] })
  onTestFinished(() => void vi.useRealTimers())
  return async (work) => {
    let hasEnded = false
    void Promise.allSettled([work]).then(() => {
      hasEnded = true
    })
    while (!hasEnded) await vi.advanceTimersByTimeAsync(250)
    return work
  }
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

  it.each([
    ['a timer', () => sleep(2)],
    [
      'a long chain of promises',
      () =>
        Array(200)
          .fill(0)
          .reduce((chain) => chain.then(), Promise.resolve()),
    ],
  ])('gives a race the same winner when a branch awaits %s between steps', async (_, between) => {
    const booked = []
    const made = workflow({
      name: 'w',
      async run(flow) {
        const polled = flow.step('poll-0', () => 'none').then(between)
        const slow = flow.step('slow', () => sleep(150).then(() => 'b'))
        const winner = await Promise.race([polled.then(() => flow.step('poll-1', () => 'a')), slow])
        await flow.step(`book-${winner}`, () => void booked.push(winner))
        await flow.wait('confirm', z.boolean())
        return winner
      },
    })
    const paused = await made('x')
    const [first] = booked
    expect([(await made.resume(answering(paused))).output, booked]).toEqual([first, [first]])
  })

  it('gives workers that sleep between jobs the same jobs', async () => {
    const sent = []
    const run = async (flow) => {
      const jobs = [0, 1, 2, 3, 4, 5]
      const worker = async (id) => {
        for (let job = jobs.shift(); job !== undefined; job = await sleep(1).then(() => jobs.shift()))
          await flow.step(`${id}-${job}`, () => sleep(job ? 1 : 150).then(() => void sent.push(job)))
      }
      await Promise.all([0, 1].map(worker))
      await flow.wait('end', z.boolean())
    }
    const made = workflow({ name: 'w', run })
    await made.resume(answering(await made('x')))
    expect(sent.sort()).toEqual([0, 1, 2, 3, 4, 5])
  })

  it('keeps a timeout that the code has seen, although the result came later', async () => {
    const shipped = []
    const run = async (flow) => {
      const booking = flow.step('book-ups', () => sleep(30).then(() => 'ups'), { timeoutMs: 5 })
      const carrier = await booking.catch(() => sleep(100).then(() => 'dhl'))
      await flow.step(`ship-${carrier}`, () => void shipped.push(carrier))
      await flow.wait('delivered', z.boolean())
    }
    const made = workflow({ name: 'w', run })
    const { runId } = await made.resume(answering(await made('x')))
    await made.rewind({ before: runId })
    await made('x')
    expect(shipped).toEqual(['dhl'])
  })

  it('gives a race the same winner when the other branch begins a step late in a sleep', async () => {
    const [pass, booked] = [virtualTime(), []]
    const run = async (flow) => {
      const polled = sleep(20_000).then(() => flow.step('poll', () => 'a'))
      const quoted = flow.step('search', () => sleep(20_000 - 1)).then(() => flow.step('quote', () => sleep(500)))
      const winner = await Promise.race([polled, quoted.then(() => 'b')])
      await flow.step(`book-${winner}`, () => void booked.push(winner))
      await flow.wait('confirm', z.boolean())
    }
    const made = workflow({ name: 'w', run })
    await pass(made.resume(answering(await pass(made('x')))))
    expect(booked).toEqual(['a'])
  })

  it('takes an answer after back-offs that add up to minutes', async () => {
    const pass = virtualTime()
    const run = async (flow) => {
      for (let n = 0; !(await flow.step(`poll-${n}`, () => n === 4, { readOnly: true })); n++) await sleep(30_000)
      return flow.wait('review', z.boolean())
    }
    const made = workflow({ name: 'w', run })
    expect((await pass(made.resume(answering(await pass(made('x')))))).output).toBe(true)
  })

  it('uses a result that came late, while the timeout was failing the run', async () => {
    const [charge, ship] = [vi.fn(() => sleep(30)), vi.fn()]
    const run = async (flow) => {
      await Promise.all([flow.step('charge', charge, { timeoutMs: 5 }), flow.step('reserve', () => sleep(100))])
      await flow.step('ship', ship)
    }
    const made = workflow({ name: 'w', run })
    expect((await failure(made('x'))).code).toBe('step_unknown')
    await made.resume()
    expect([charge.mock.calls.length, ship.mock.calls.length]).toEqual([1, 1])
  })

  it.each([
    ['p-limit(1)', (send) => pLimit(1).map([0, 1, 2, 3], send)],
    ['p-limit(2)', (send) => pLimit(2).map([0, 1, 2, 3, 4, 5], send)],
    ['Promise.any', (send) => Promise.any([0, 1].map(send))],
  ])('lets failed steps under %s run again', async (_, combine) => {
    let isDown = true
    const work = (n) => () =>
      sleep(n < 2 ? 1 : 5).then(() => (isDown && n < 2 ? Promise.reject(new Error('Down.')) : n))
    const run = (flow) => combine((n) => flow.step(`send-${n}`, work(n), { idempotent: true }))
    const made = workflow({ name: 'w', run })
    await failure(made('x'))
    isDown = false
    expect((await made.resume()).stopReason).toBe('completed')
  })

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

  it.each(['awaits', 'does not await'])(
    'still wins its race once the code, which %s that, has undone a step',
    async (how) => {
      const done = []
      const run = async (flow) => {
        const primary = flow.step('primary', () => ToolError.business('No.'))
        await Promise.race([primary, flow.step('backup', () => sleep(20))]).catch(async (error) => {
          const released = flow.step('release', () => void done.push('release'))
          await (how === 'awaits' ? released : sleep(1))
          throw error
        })
        await flow.step('charge', () => void done.push('charge'))
      }
      const made = workflow({ name: 'w', run })
      for (const call of [() => made('x'), () => made.resume(), () => made.resume()])
        expect((await failure(call())).code).toBe('step_failed')
      expect(done).toEqual(['release'])
    },
  )

  it('does not run again if the code threw while an undo step was still running', async () => {
    const done = []
    const hotel = failingOnce(ToolError.business('No rooms.'))
    const run = (flow) =>
      flow
        .step('hotel', () => hotel(done))
        .catch(async (error) => {
          const flight = flow.step('cancel-flight', () => sleep(20).then(() => void done.push('cancel')))
          await failure(Promise.all([flight, flow.step('cancel-car', () => ToolError.business('None was booked.'))]))
          throw error
        })
    const made = workflow({ name: 'w', run })
    await failure(made('x'))
    expect([(await failure(made.resume())).code, done]).toEqual(['step_failed', ['cancel']])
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

  describe.concurrent('that has added a step before a wait', () => {
    const review = (flow) => flow.wait('review', z.boolean())
    const notifying = (work, options?) => (flow) => flow.step('notify', work, options).then(() => review(flow))

    it('runs that step once, and keeps the wait, if the answer is invalid', async () => {
      const [sessionWith, notify] = [deployed(), vi.fn()]
      const paused = await sessionWith(review)('x')
      const session = sessionWith(notifying(notify))
      expect((await failure(session.resume(answering(paused, 'maybe')))).code).toBe('invalid_decision')
      expect([(await session.resume(answering(paused))).output, notify.mock.calls.length]).toEqual([true, 1])
    })

    it('names that step while it waits for approval, and takes the answer afterwards', async () => {
      const sessionWith = deployed()
      const paused = await sessionWith(review)('x')
      const session = sessionWith(notifying(() => 1, { needsApproval: true }))
      expect((await failure(session.resume(answering(paused)))).message).toMatch(/"notify" before "review"/)
      await session.resume(approve((await session.status()).pending.find(({ name }) => name === 'notify')))
      expect((await session.resume(answering(paused))).output).toBe(true)
    })

    it('takes the answers for two open runs', async () => {
      const sessionWith = deployed()
      await sessionWith(review)('x')
      const answers = Object.fromEntries((await sessionWith(review)('y')).pending.map(({ id }) => [id, true]))
      expect(Object.keys(answers)).toHaveLength(2)
      expect((await sessionWith(notifying(() => 1)).resume({ answers })).pending).toEqual([])
    })

    it('takes the answer again after that step has failed', async () => {
      const sessionWith = deployed()
      const paused = await sessionWith(review)('x')
      const session = sessionWith(notifying(vi.fn().mockRejectedValueOnce(new Error('Down.')), { readOnly: true }))
      await failure(session.resume(answering(paused)))
      expect((await session.resume(answering(paused))).output).toBe(true)
    })
  })

  it.each([
    ['at once', 0, 1],
    ['within a few minutes, if it slept between them', 10_000, 300],
  ])('goes on without a removed branch of slow steps %s', async (_, sleepMs, mostSeconds) => {
    const [pass, sessionWith] = [virtualTime(), deployed()]
    const withPages = (count) => async (flow) => {
      const pages = async () => {
        for (let n = 0; n < count; n++)
          await flow.step(`page-${n}`, () => sleep(5_000)).then(() => sleepMs && sleep(sleepMs))
      }
      await Promise.all([flow.step('render', () => sleep(500_000), { timeoutMs: 600_000 }), pages()])
      return flow.wait('review', z.boolean())
    }
    const paused = await pass(sessionWith(withPages(30))('x'))
    const began = Date.now()
    expect((await pass(sessionWith(withPages(0)).resume(answering(paused)))).output).toBe(true)
    expect(Date.now() - began).toBeLessThan(mostSeconds * 1_000)
  })

  it('records a sleep only for a step that follows one', async () => {
    const made = workflow({
      name: 'w',
      async run(flow) {
        for (let n = 0; n < 20; n++) await flow.step(`chain-${n}`, () => n)
        await pLimit(2).map([0, 1, 2, 3, 4], (n) => flow.step(`pool-${n}`, () => sleep(n)))
        await sleep(2)
        await flow.step('late', () => 1)
      },
    })
    await made.session('s')('x')
    const slept = (await made.store.read('s')).entries.filter(({ afterMs }) => afterMs !== undefined)
    // A slow start of the code counts as a sleep too.
    expect(slept.map(({ name }) => name).filter((name) => name !== 'chain-0')).toEqual(['late'])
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

describe("a tool's refusal", () => {
  const refusing = () => counting('refund', () => ToolError.business('The window has closed.'))

  it('fails the step that called it, and is not tried again', async () => {
    const refund = refusing()
    const made = workflow({ name: 'w', run: (flow) => flow.tool('refund', refund, {}) })
    expect((await failure(made('x'))).message).toContain('The window has closed.')
    expect([(await failure(made.resume())).code, refund.runs.length]).toEqual(['step_failed', 1])
  })

  it('is an error for a tool that called it, and a result for a model', async () => {
    const refund = refusing()
    const outer = counting('outer', async (_input, { runTool }) => (await runTool('a', refund, { n: 1 })).error.kind)
    const model = new ScriptedModel([calls('outer', 'refund'), 'Done.'])
    const { toolCalls } = await new Agent({ model, tools: [outer, refund] })('Go.')
    expect(toolCalls.map(({ output }) => output)).toEqual(['business', 'The window has closed.'])
  })
})
