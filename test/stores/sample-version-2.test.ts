import { copyFileSync } from 'node:fs'
import { join } from 'node:path'
import { textOf } from 'loopwright'
import { FileStore } from 'loopwright/file'
import { describe, expect, test } from 'vitest'
import { calls, promptOf } from '../core/helpers.js'
import { scratchFolders } from './support/basics.js'
import { PICTURE } from './support/every-entry.js'
import { VERSION_2_ID, version2Agent } from './support/version-2.js'

/** Written by 0.2.0. Never change it or write it again: every later release must open it. */
const SAMPLE = join(import.meta.dirname, 'samples/version-2.jsonl')
const scratch = scratchFolders()

function reopen(replies = []) {
  const store = new FileStore({ dir: scratch() })
  copyFileSync(SAMPLE, store.pathOf(VERSION_2_ID))
  const payments = []
  const { agent, model } = version2Agent(store, replies, payments)
  return { store, model, payments, session: agent.session(VERSION_2_ID) }
}

describe('the version 2 sample', () => {
  test('holds every type of entry that version 2 writes', async () => {
    const types =
      'background callOpened checkpoint compacted decided deferred forked modelFailed modelReplied noted noticed paused ' +
      'resumed rewound seeded stateSet steered toolFinished toolStarted turnEnded turnStarted waiting'
    const { entries } = await reopen().store.read(VERSION_2_ID)
    expect(new Set(entries.map(({ type }) => type))).toEqual(new Set(types.split(' ')))
  })

  test('returns its history, results and status', async () => {
    const { session } = reopen()
    const [, greeting, { content }, ...rest] = await session.history()
    expect([textOf(greeting.content), content[1].data]).toEqual(['你好', Buffer.from(PICTURE).toString('base64')])
    expect(textOf(rest.at(-1).content)).toBe('Still waiting.')
    expect(await session.runs()).toMatchObject([
      { text: 'It is lost, sorry.', failedAttempts: [{ error: { code: 'throttled' } }] },
      { text: 'Refunded 40.', toolCalls: [{ status: 'ok', output: { amount: 40 } }] },
      { text: 'You are welcome.' },
      { toolCalls: [{ status: 'unknown' }] },
      { stopReason: 'paused', toolCalls: [{ subRuns: [{ toolCalls: [{ status: 'ok' }, { status: 'pending' }] }] }] },
      { text: 'Still waiting.' },
    ])
    expect(await session.status()).toMatchObject({ state: 'paused', pending: [{ name: 'amount', agent: 'claim' }] })
  })

  test('goes on from its checkpoint with the workflow that waits, and with its state', async () => {
    const { session, payments, model } = reopen(['Claimed.'])
    const { pending } = await session.status()
    const { text, toolCalls } = await session.resume({ answers: { [pending[0].id]: 20 } })
    expect([text, toolCalls[0].output, payments]).toEqual(['Claimed.', { paid: [13, 5, 20] }, [20]])
    expect(promptOf(model)).toContain('pay {"amount":7}')
  })

  test('replays the side effect that was rewound, and knows its first requestId', async () => {
    const { session, payments } = reopen([calls(['pay', { amount: 7 }]), 'Paid.'])
    expect([(await session('Pay the fee.')).toolCalls[0].replayed, payments]).toEqual([true, []])
    await expect(session('Other input.', { requestId: 'first' })).rejects.toMatchObject({ code: 'request_conflict' })
  })
})
