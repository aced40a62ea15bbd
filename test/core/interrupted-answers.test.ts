import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { MemoryStore, type Store, workflow } from 'loopwright'
import { FileStore } from 'loopwright/file'
import { describe, expect, it, onTestFinished, vi } from 'vitest'
import { z } from 'zod'
import { approve, counting, failure, gate, mortal, onRequest, promptOf, setup, sleep, statuses } from './helpers.js'

/** A tool that sends a contract, and then waits for the signer's name. `sent` holds the id that the webhook brings back. */
function signing(execute = (): unknown => 'sent', options = {}) {
  const sent: string[] = []
  const send = (_, { callId }) => {
    sent.push(callId)
    return execute()
  }
  return { sent, sign: counting('sign', send, { answer: z.string(), ...options }) }
}

const clerk = (sign, store?: Store) => setup(onRequest('sign'), { name: 'clerk', store, tools: [sign] })
const owners = {
  'an agent': (sign, store) => clerk(sign, store).agent,
  'a sub-agent': (sign, store) => {
    const tools = [clerk(sign).agent.asTool({ name: 'clerk', description: 'x' })]
    return setup(onRequest(['clerk', { input: 'Sign.' }]), { name: 'lead', store, tools }).agent
  },
  'a workflow': (sign, store) => workflow({ name: 'deal', store, run: (flow) => flow.tool('sign', sign, {}) }),
}

const signCallIn = ({ toolCalls: [call] }) => (call.subRuns ? signCallIn(call.subRuns[0]) : call)
const diesAtWait = (store: Store) => mortal(store, (entries) => entries.some(({ kind }) => kind === 'answer'))

describe('an answer to a call that a crash interrupted', () => {
  it("is named as the fix in a workflow's error", async () => {
    const [store, { sign, sent }] = [new MemoryStore(), signing()]
    await failure(owners['a workflow'](sign, diesAtWait(store)).session('s')('Sign.'))
    const error = await failure(owners['a workflow'](sign, store).session('s').resume())
    expect([error.code, error.message]).toEqual([
      'step_unknown',
      expect.stringContaining(`answers, under "${sent[0]}"`),
    ])
  })

  it.each(Object.keys(owners))('settles it in %s, in a new process', async (kind) => {
    const dir = mkdtempSync(join(tmpdir(), 'answers-'))
    onTestFinished(() => rmSync(dir, { recursive: true }))
    const { sign, sent } = signing()
    await failure(owners[kind](sign, diesAtWait(new FileStore({ dir }))).session('s')('Sign.'))
    const open = () => owners[kind](sign, new FileStore({ dir })).session('s')
    expect((await failure(open().resume({ answers: { [sent[0]]: 7 } }))).code).toBe('invalid_decision')
    expect((await open().resume({ answers: { [sent[0]]: 'Ada' } })).stopReason).toBe('completed')
    expect([signCallIn((await open().runs())[0]), sent.length]).toMatchObject([{ status: 'ok', output: 'Ada' }, 1])
  })

  it('settles it if it had first been approved', async () => {
    const store = new MemoryStore()
    const { sign, sent } = signing(undefined, { needsApproval: true })
    const dying = clerk(sign, diesAtWait(store)).agent.session('s')
    await failure(dying.resume(approve(...(await dying('Sign.')).pending)))
    const result = await clerk(sign, store)
      .agent.session('s')
      .resume({ answers: { [sent[0]]: 'Ada' } })
    expect([signCallIn(result).output, sent.length]).toEqual(['Ada', 1])
  })

  it('is refused if the tool takes none', async () => {
    const store = new MemoryStore()
    const { sign, sent } = signing(undefined, { answer: undefined })
    const dying = mortal(store, (entries) => entries.some(({ type }) => type === 'toolFinished'))
    await failure(clerk(sign, dying).agent.session('s')('Sign.'))
    const session = clerk(sign, store).agent.session('s')
    expect((await failure(session.resume({ answers: { [sent[0]]: 'Ada' } }))).code).toBe('invalid_decision')
    expect(statuses(await session.resume())).toEqual(['unknown'])
  })
})

describe('an answer to a call whose outcome is unknown', () => {
  it.each(['an agent', 'a sub-agent'])('settles it in %s, and the first one stands', async (kind) => {
    const store = new MemoryStore()
    const { sign, sent } = signing()
    await failure(owners[kind](sign, diesAtWait(store)).session('s')('Sign.'))
    const open = () =>
      owners[kind](
        sign,
        mortal(store, () => false),
      ).session('s')
    expect(signCallIn(await open().resume()).status).toBe('unknown')
    await Promise.all(['Ada', 'Bob'].map((name) => open().resume({ answers: { [sent[0]]: name } })))
    expect([signCallIn((await open().runs())[0]), sent.length]).toMatchObject([{ status: 'ok', output: 'Ada' }, 1])
    expect(await open().status()).toMatchObject({ state: 'idle', pending: [] })
  })

  it('reaches the model, although that has already replied', async () => {
    const { sign, sent } = signing(() => sleep(30), { timeoutMs: 1 })
    const { agent, model } = clerk(sign)
    expect(statuses(await agent('Sign.'))).toEqual(['unknown'])
    expect((await agent.resume({ answers: { [sent[0]]: 'Ada' } })).stopReason).toBe('completed')
    expect(promptOf(model)).toContain('Ada')
  })

  it('lets a workflow that failed on it go on', async () => {
    const store = new MemoryStore()
    const { sign, sent } = signing()
    await failure(owners['a workflow'](sign, diesAtWait(store)).session('s')('Sign.'))
    const session = owners['a workflow'](sign, store).session('s')
    expect((await failure(session.resume())).code).toBe('step_unknown')
    expect([(await session.resume({ answers: { [sent[0]]: 'Ada' } })).output, sent.length]).toEqual(['Ada', 1])
  })

  it('is not replaced by a late result of execute', async () => {
    const late = gate<string>()
    const { sign, sent } = signing(() => late.opened, { timeoutMs: 1 })
    const session = clerk(sign).agent.session('s')
    await session('Sign.')
    late.open('envelope-1')
    await sleep(10)
    expect(statuses((await session.runs())[0])).toEqual(['unknown'])
    expect(signCallIn(await session.resume({ answers: { [sent[0]]: 'Ada' } })).output).toBe('Ada')
  })

  it('is not replaced by what recover finds later', async () => {
    const recover = vi.fn().mockReturnValueOnce(undefined).mockReturnValue('envelope-1')
    const { sign, sent } = signing(() => sleep(30), { timeoutMs: 1, recover })
    const { agent, model } = setup([{ toolCalls: [{ name: 'sign' }] }, 'Unsure.', 'Hello.', 'Signed.'], {
      tools: [sign],
    })
    await agent('Sign.')
    await agent('Hello?')
    expect([recover.mock.calls.length, statuses((await agent.runs())[0])]).toEqual([2, ['unknown']])
    expect(signCallIn(await agent.resume({ answers: { [sent[0]]: 'Ada' } })).output).toBe('Ada')
    expect(promptOf(model)).toContain('Ada')
  })
})
