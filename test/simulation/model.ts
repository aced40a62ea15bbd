import { ModelError, textOf } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { never } from '../core/helpers.js'
import { diceOf } from './dice.js'
import type { Process } from './process.js'
import type { World } from './world.js'

const FAULTS =
  'throttled model_unavailable broken_reply unreachable quota_exceeded bad_credentials bad_request context_overflow'
const ODD_ENDINGS = ['truncated', 'refused', 'overflow', 'continue', 'unknown']

const isTask = (message) => message.role === 'user' && !message.origin
const callsIn = (messages) => messages.flatMap(({ content }) => content.filter(({ type }) => type === 'toolCall'))

/**
 * A model that follows a fixed plan for each task, and knows how far it has come only from its context. If the library
 * loses or hides finished work, the model asks for that work again, and the world sees it twice.
 */
export function modelOf(world: World, process: Process, toolNames: string[], contextWindow?: number) {
  const { dice } = world
  const reply = async (request, { emit }) => {
    if (world.fatal) process.kill()
    process.checkAlive()
    const { messages, tools } = request
    if (!tools.length) return world.strikes(0.1) ? new ModelError('bad_request', 'fault') : 'A summary.'
    const task = taskOf(world, messages)
    const { step, round } = progressOf(task, messages)
    checkRequest(world, messages)
    if (task.includes('.') && round !== undefined) world.working(task, round)

    await world.delay(20)
    const text = `on ${task || 'nothing'} `
    emit({ type: 'text', text })
    await world.delay(80)
    if (world.strikes(0.01)) return never()
    if (world.strikes(0.06)) {
      const usage = dice.chance(0.3) ? { inputTokens: 7 } : undefined
      return new ModelError(dice.pick(FAULTS.split(' ')), 'fault', { usage })
    }
    process.checkAlive()

    const ending = world.strikes(0.04) ? dice.pick(ODD_ENDINGS) : undefined
    const isDone = !task || (world.closing && !task.includes('.'))
    const next = isDone ? { step, calls: [] } : nextStep(world, task, step, messages, toolNames)
    const calls = isDone ? [] : [...next.calls, ...whims(world, request)]
    for (const { input } of calls) if (input.input) world.asked(input.input)
    const toolCalls = calls.map((call) => ({
      ...call,
      id: dice.pick(['', 'same', `id${dice.upTo(1e9)}`, `id${dice.upTo(1e9)}`]),
      unparsedInput: world.strikes(0.02) ? '{"input":' : undefined,
    }))
    const last = `step ${next.step} round ${(round ?? 0) + 1}${ending === 'continue' ? ' and more' : ''}`
    return { text: [text, last], toolCalls, ending }
  }
  // The script has already streamed the first piece of its text.
  const scripted = new ScriptedModel(reply, { contextWindow, pricing: { input: 3, output: 15 } })
  const generate = scripted.generate.bind(scripted)
  scripted.generate = (request, io) => {
    let pieces = 0
    return generate(request, { signal: io.signal, emit: (delta) => ++pieces === 2 || io.emit(delta) })
  }
  return scripted
}

/** The latest message from the user or the parent. At the top, a late result or a report is a task of its own. */
function taskOf(world: World, messages) {
  const asked = textOf(messages.findLast(isTask)?.content ?? [])
  const isNews = ({ origin, content }) =>
    origin && /^(Earlier tool calls now|The background task)/.test(textOf(content))
  const news = messages.findLastIndex(isNews)
  const start = Math.max(news, messages.findLastIndex(isTask))
  // Compaction may have taken the news out.
  const begun = messages.slice(start + 1).findLast(({ role }) => role === 'assistant')
  if (asked.includes('.')) return asked
  if (begun) return /^on ([tn]\d+) /.exec(textOf(begun.content))?.[1] ?? ''
  if (start !== news) return asked
  // A fork and its original can get the same news, and what each then does is its own side effect.
  return world.calm ? '' : `n${diceOf(world.seed, asked + textOf(messages[news].content)).upTo(1e9)}`
}

/** `ScriptedModel` has already checked that every call is followed by its one result. */
function checkRequest(world: World, messages) {
  const texts = messages.map(({ content }) => textOf(content))
  const ids = callsIn(messages).map(({ id }) => id)
  const tasks = texts.filter((_, index) => isTask(messages[index]))
  const mayEndAsModel = messages.at(-1).role !== 'assistant' || /and more$/.test(texts.at(-1))
  world.require(messages[0].role === 'user', 'a request does not start with the user')
  world.require(mayEndAsModel, 'a request ends with a finished reply')
  world.require(!texts.some((text) => text.includes('SECRET')), 'a secret reached the model')
  world.require(ids.every(Boolean) && new Set(ids).size === ids.length, 'a request has call ids that are not unique')
  world.require(new Set(tasks).size === tasks.length, `a request holds a message twice: ${tasks}`)
  for (const text of tasks) world.read.add(text)
}

/** How far the model's latest reply on this task says that it has come. */
function progressOf(task: string, messages) {
  const prefix = `on ${task} step `
  const reply = messages.findLast(({ role, content }) => role === 'assistant' && content[0]?.text?.startsWith(prefix))
  const [step = 0, , round = 0] = reply?.content[0].text.slice(prefix.length).split(' ').map(Number) ?? []
  // Compaction can replace the text of a reply, and leave some of its calls.
  const jobs = callsIn(messages).flatMap(({ input }) => (input.input?.startsWith(`${task}.`) ? input.input : []))
  const steps = jobs.map((job) => parseInt(job.slice(task.length + 1), 10))
  const isShortened = messages.some(
    ({ role, content, ledger }) => ledger || (role === 'assistant' && !content[0]?.text?.startsWith('on ')),
  )
  return { step: Math.max(step, ...steps), round: isShortened ? undefined : round }
}

/** The step after `taken`, without the calls whose effects are said to stand. */
function nextStep(world: World, task: string, taken: number, messages, toolNames: string[]) {
  const notices = messages.filter(({ origin }) => origin).map(({ content }) => textOf(content))
  const standing = world.regenerated.has(task)
    ? ''
    : notices.filter((text) => /effects stand|^Older replies/.test(text)).join()

  // A ledger that is full only counts its oldest calls, so a careful model stops there.
  if (standing.includes('not listed')) return { step: taken, calls: [] }

  const steps = diceOf(world.seed, task).pick(task.includes('.') ? [1, 1, 2] : [0, 1, 1, 2, 3])
  for (let step = taken + 1; step <= steps; step++) {
    const plan = diceOf(world.seed, `${task} ${step}`)
    const calls = [...'abc'.slice(0, plan.pick([1, 1, 2, 3]))]
      .map((letter) => ({ name: plan.pick(toolNames), input: { input: `${task}.${step}${letter}` } }))
      .filter(({ input }) => !standing.includes(input.input))
    if (calls.length) return { step, calls }
  }
  return { step: taken, calls: [] }
}

/** What a model does beside its plan: it asks again for a call that it was told has failed, withdraws, and hands off. */
function whims(world: World, { messages, tools }) {
  const whims = []
  const start = messages.findLastIndex(({ role }) => role !== 'tool')
  for (const { callId, content, isError } of messages.slice(start + 1)) {
    // It may do so after `cancelled`. After `unknown` it must not, and the library has to refuse.
    const isTempting = isError && /^The (call was cancelled|outcome of this call is unknown)/.test(textOf(content))
    const { name, input } = callsIn([messages[start]]).find(({ id }) => id === callId)
    if (isTempting && world.strikes(0.4)) whims.push({ name, input })
  }
  const waiting = messages.filter(({ role, content }) => role === 'tool' && /^No result yet/.test(textOf(content)))
  for (const { name } of tools) {
    if (name.startsWith('transfer_to_') && world.strikes(0.08)) whims.push({ name, input: {} })
    if (name === 'withdraw_call' && waiting.length && world.strikes(0.15))
      whims.push({ name, input: { id: waiting.at(-1).callId } })
  }
  return whims
}
