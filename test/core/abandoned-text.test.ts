// Text that has streamed and is then given up must never run into the text that replaces it.
import { Agent, MemoryStore, ModelError } from 'loopwright'
import { describe, expect, test, vi } from 'vitest'
import { gate, remote, sleep } from './helpers.js'

const RIGHT = 'The right answer.'
const reply = (text) => ({ content: [{ type: 'text', text }] })

/** What a page shows that follows these events. */
const shownAfter = (events) =>
  events.reduce(
    (shown, { type, text }) => (type === 'modelRetry' ? '' : type === 'textDelta' ? shown + text : shown),
    '',
  )

const HOOKS = {
  'asks again after a failure': (_request, next) => next().catch(() => sleep(150).then(() => next())),
  'answers after a failure': (_request, next) => next().catch(() => sleep(150).then(() => reply(RIGHT))),
  'replaces the reply': (_request, next) => next().then(() => reply(RIGHT)),
}

describe.each(Object.keys(HOOKS))('if a hook %s', (name) => {
  test.each(['stream', 'attach', 'attach elsewhere'])('%s ends with the stored text', async (reader) => {
    const wasRead = gate()
    let attempts = 0
    const model = {
      id: 'm',
      async generate(_request, { emit }) {
        const text = attempts++ ? RIGHT : 'Wrong.'
        emit({ type: 'text', text })
        await wasRead.opened
        if (text !== RIGHT && name.endsWith('failure')) throw new ModelError('bad_request', 'No.')
        return reply(text)
      },
    }
    const store = new MemoryStore()
    const open = (one) => new Agent({ model, store: one, middleware: [{ model: HOOKS[name] }] }).session('s')
    const turn = open(store).stream('Hi')
    await vi.waitFor(() => expect(attempts).toBe(1))
    const events = []
    for await (const event of reader === 'stream' ? turn : open(reader === 'attach' ? store : remote(store)).attach()) {
      events.push(event)
      if (event.type === 'textDelta') wasRead.open()
    }
    expect([shownAfter(events), (await turn.result).text]).toEqual([RIGHT, RIGHT])
  })
})
