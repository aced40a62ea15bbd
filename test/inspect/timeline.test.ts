import fc from 'fast-check'
import { AgentError } from 'loopwright'
import { timeline, timelineHtml } from 'loopwright/inspect'
import stringWidth from 'string-width'
import { afterEach, beforeAll, describe, expect, test, vi } from 'vitest'
import { calling, eventfulRun, runWith, simple, thousandCalls, viaJson } from './runs.js'

const PLAIN = { color: false, width: 80 }
const rowOf = (text, label) => text.split('\n').find((line) => line.includes(label))
const barOf = (row) => [stringWidth(row.slice(0, row.search(/[█▒▏]/))), stringWidth(row)]

let eventful
beforeAll(async () => {
  eventful = await eventfulRun()
})
afterEach(() => vi.unstubAllEnvs())

describe('timeline', () => {
  test('shows every kind of step in order, the same after a trip through JSON', () => {
    const text = timeline(eventful, PLAIN)
    expect(text).toMatch(
      /请帮我把订单.*throttled.*我来查一下.*query_order.*"id":"A1".*已发货.*2 attempts.*ask_policy.*│ 1 small.*│ {3}✓ read_policy.*compaction.*refund_order.*订单 A1 已退款.*completed · 5 rounds · 5 calls.*\$0\.01/s,
    )
    expect(text).toMatch(/waited for approval.*\n.*refund_order/)
    expect(timeline(viaJson(eventful), PLAIN)).toBe(text)
  })

  test('bars show overlap, and a pause of days takes no room', async () => {
    const calls = ['first', 'second', 'later'].map((name) => ({ name }))
    const run = viaJson(
      await runWith(
        [{ toolCalls: calls }, 'Done.'],
        calls.map(({ name }) => simple(name)),
      ),
    )
    const pauseMs = 3 * 86_400_000
    Object.assign(run, {
      startedAt: 0,
      durationMs: 2400,
      pauses: [{ reason: 'approval', startedAt: 1200, durationMs: pauseMs }],
    })
    Object.assign(run.rounds[0], { startedAt: 0, durationMs: 400 })
    Object.assign(run.toolCalls[0], { startedAt: 400, durationMs: 800 })
    Object.assign(run.toolCalls[1], { startedAt: 400, durationMs: 400 })
    Object.assign(run.toolCalls[2], { startedAt: 1200 + pauseMs, durationMs: 600 })
    Object.assign(run.rounds[1], { startedAt: 1800 + pauseMs, durationMs: 600 })

    const text = timeline(run, PLAIN)
    expect(['first', 'second', 'later'].map((name) => barOf(rowOf(text, name)))).toEqual([
      [60, 68],
      [60, 64],
      [68, 74],
    ])
    expect(rowOf(text, 'approval')).toContain('3.0d')
  })

  test('marks a call that repeats an earlier one, and not one that got further', async () => {
    const script = () => [calling('poll'), calling('poll'), 'Done.']
    let step = 0
    expect(timeline(await runWith(script(), [simple('poll')]), PLAIN)).toContain('repeats round 1')
    expect(timeline(await runWith(script(), [simple('poll', () => step++)]), PLAIN)).not.toContain('repeats')
  })

  test('columns line up under a Chinese name', async () => {
    const text = timeline(await runWith([calling('查询订单'), 'Done.']), PLAIN)
    const timeColumn = (row) => stringWidth(/^.*\dm?s/.exec(row)[0])
    expect(timeColumn(rowOf(text, '✗ 查询订单'))).toBe(timeColumn(rowOf(text, '1 scripted')))
  })

  test('any text fits the width and brings no control character', async () => {
    const pieces = [
      '\u001b[31m',
      '\u001b]0;title\u0007',
      '\u009b2J',
      '\r',
      '\n',
      '\t',
      '\u202e',
      '汉字'.repeat(30),
      '👩‍👩‍👧',
      'é',
      ' ',
      'x'.repeat(90),
    ]
    const text = fc.string({
      unit: fc.oneof(fc.constantFrom(...pieces), fc.string({ unit: 'binary', maxLength: 3 })),
      minLength: 1,
    })
    await fc.assert(
      fc.asyncProperty(text, fc.integer({ min: 60, max: 120 }), async (value, width) => {
        const toolCalls = [{ name: 'echo', input: { value } }, { name: value }]
        const run = await runWith([{ text: value, toolCalls }, value], [simple('echo', () => value)], {}, `Hi ${value}`)
        for (const line of timeline(run, { color: false, width }).split('\n')) {
          expect(line).not.toMatch(/[\p{Control}\p{Bidi_Control}]/u)
          expect(stringWidth(line)).toBeLessThanOrEqual(width)
        }
      }),
      { seed: 6, numRuns: 100 },
    )
  })

  test('NO_COLOR turns colour off', () => {
    vi.stubEnv('FORCE_COLOR', '1')
    vi.stubEnv('NO_COLOR', '')
    expect(timeline(eventful)).toContain('\u001b[')
    vi.stubEnv('NO_COLOR', '1')
    expect(timeline(eventful)).not.toContain('\u001b')
  })

  test('a run of 1,000 calls is folded, and its one failure stays in view', async () => {
    const run = await thousandCalls()
    const text = timeline(run, PLAIN)
    expect(text.split('\n').length).toBeLessThan(250)
    expect(text).toMatch(/more steps: [^\n]*fetch_page ×\d+.*page 500 is broken.*more steps.*page 999/s)
    expect(timeline(run, { ...PLAIN, maxSteps: Infinity }).match(/fetch_page/g)).toHaveLength(1000)
  })

  test('shows the error of a failed run', async () => {
    const error = await runWith([new Error('The disk is on fire')]).catch((thrown) => thrown)
    expect(timeline(error.result, PLAIN)).toMatch(/error {2}model_failed:.*fire.*\nfailed · 0 rounds/s)
  })

  test('names what is wrong with something that is no result', () => {
    const broken = viaJson(eventful)
    delete broken.rounds[1].usage
    expect(() => timeline(broken)).toThrow('"rounds[1].usage" is missing')
    expect(() => timeline(Promise.resolve(eventful))).toThrow('is an await missing?')
    expect(() => timelineHtml(undefined)).toThrow(AgentError)
    expect(() => timeline(eventful, { width: 10 })).toThrow('"width" must be')
  })
})

describe('timelineHtml', () => {
  test('holds each step of a session, the same after a trip through JSON', () => {
    const page = timelineHtml([eventful, eventful])
    expect(page.match(/<details/g)).toHaveLength(2 * 16)
    expect(page).not.toMatch(/NaN|undefined/)
    expect(timelineHtml(viaJson([eventful, eventful]))).toBe(page)
  })

  test('markup in any text stays text', async () => {
    const markup = '"><img src=x>'
    const script = [
      { text: markup, reasoning: markup, toolCalls: [{ name: markup }, { name: 'echo', input: { markup } }] },
      markup,
    ]
    const page = timelineHtml(await runWith(script, [simple('echo', () => markup)], { name: markup }, markup))
    expect(page).not.toContain('<img')
    expect(page).toContain('&#60;img')
  })

  test('stays light when results are huge', async () => {
    const inputs = Array.from({ length: 200 }, (_, n) => ({ n }))
    const limits = { maxToolResultChars: 200 }
    const run = await runWith([calling('dump', ...inputs), 'Done.'], [simple('dump', () => 'x'.repeat(100_000))], {
      limits,
    })
    expect(timelineHtml(run).length).toBeLessThan(3_000_000)
  })
})
