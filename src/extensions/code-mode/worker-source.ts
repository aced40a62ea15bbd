// This code is kept as text, so that it survives any bundler and needs no file beside the package's own.

/**
 * Runs inside QuickJS before the script. It is given three host functions, which take only strings, and returns the
 * functions that the worker calls.
 */
const GUEST_SOURCE = `(request, print, finish, namesJson) => {
  const { parse, stringify } = JSON
  const waiting = new Map()
  const plain = (_, value) =>
    typeof value === 'bigint' || (typeof value === 'number' && !Number.isFinite(value)) ? String(value)
    : value instanceof Map ? Object.fromEntries(value)
    : value instanceof Set ? [...value]
    : value instanceof Error ? { ...value, name: value.name, message: value.message }
    : value
  const toJson = (value) =>
    stringify(value, (key, item) => {
      if (item instanceof Promise) throw new TypeError('A promise was used as data. Is an await missing?')
      return plain(key, item)
    })
  const toText = (value) => {
    try {
      return typeof value === 'object' && !(value instanceof Error) ? stringify(value, plain) : String(value)
    } catch {
      return '[a value that is not JSON]'
    }
  }
  const describe = (error) => {
    const line = /script\\.js:(\\d+)/.exec(error?.stack)?.[1]
    return toText(error) + (line ? ' (line ' + line + ')' : '')
  }

  const caller = (name) => (input = {}) => {
    const error = new Error()
    return new Promise((resolve, reject) => waiting.set(request(name, toJson(input) ?? 'null'), { resolve, reject, error }))
  }
  const known = Object.fromEntries(parse(namesJson).map((name) => [name, caller(name)]))
  globalThis.tools = new Proxy(known, {
    get: (_, name) => (name in known || typeof name !== 'string' || name === 'toJSON' || name === 'then' ? known[name] : caller(name)),
  })
  const log = (...values) => void print(values.map(toText).join(' '))
  globalThis.console = { log, info: log, debug: log, warn: log, error: log, table: log, dir: log }
  delete globalThis.performance

  return {
    describe,
    start: async (script) => {
      try {
        finish('returned', toJson(await script()) ?? '')
      } catch (error) {
        finish('failed', describe(error))
      }
    },
    settle(json) {
      const { id, output, failure } = parse(json)
      const { resolve, reject, error } = waiting.get(id)
      waiting.delete(id)
      if (failure) reject(Object.assign(error, failure))
      else resolve(output)
    },
  }
}`

/**
 * The worker thread. Each `setUp` message gets a new QuickJS, with memory of its own. The thread then answers each
 * `Command` with a `Step`, once the script has nothing left to compute.
 */
export const WORKER_SOURCE = `
const { parentPort, workerData } = require('node:worker_threads')
const { libraryUrl, wasm } = workerData

let advance
parentPort.on('message', async ({ setUp, command }) => {
  if (command) return parentPort.postMessage(advance(command))
  // With no setUp, this only lets go of the last script's data.
  advance = setUp && (await createInterpreter(setUp))
  if (advance) parentPort.postMessage('ready')
})

async function createInterpreter({ toolNames, seed, maxMemoryBytes, maxCalls, maxLogChars }) {
  const { QuickJS } = await import(libraryUrl)
  // QuickJS seeds Math.random from the clock as it starts.
  let clockNs = seed * 1000n
  let step
  let calls = 0
  let inputChars = 0
  let logChars = 0
  const unhandled = new Map()
  const fail = (message) => void (step.failure ??= message)

  const vm = await QuickJS.create({
    wasm,
    memoryLimit: maxMemoryBytes,
    timezoneOffset: 0,
    interruptHandler: () => step?.failure !== undefined,
    onUnhandledRejection(promise, reason, isHandled) {
      if (isHandled) unhandled.delete(promise.identity)
      else unhandled.set(promise.identity, [promise.dup(), reason.dup()])
    },
    wasi: (memory) => ({
      clock_time_get(_clock, _precision, pointer) {
        new DataView(memory.buffer).setBigUint64(pointer, clockNs, true)
        return 0
      },
    }),
  })
  const hostFunction = (name, body) => vm.newFunction(name, (...args) => vm.hostToHandle(body(...args.map(String))))
  const request = hostFunction('request', (name, input) => {
    inputChars += input.length
    if (calls >= maxCalls) fail('It tried to make more than ' + maxCalls + ' tool calls, which is the limit.')
    if (inputChars > maxMemoryBytes) fail('The inputs of its tool calls are larger than the memory limit.')
    if (step.failure === undefined) step.calls.push({ id: calls, name, input })
    return calls++
  })
  const print = hostFunction('print', (text) => {
    const room = maxLogChars - logChars
    if (room >= 0) step.logs.push(text.length < room ? text : text.slice(0, room).toWellFormed() + '[Later logs were dropped.]')
    logChars += text.length + (text.length < room ? 1 : 2)
  })
  const finish = hostFunction('finish', (kind, text) => void (kind === 'failed' ? fail(text) : (step.returned = text)))
  const setUp = vm.evalCode(${JSON.stringify(GUEST_SOURCE)}, 'tools.js')
  const guest = vm.callFunction(setUp, vm.undefined, request, print, finish, vm.newString(JSON.stringify(toolNames)))
  const callGuest = (name, argument) => guest.getProp(name).consume((method) => vm.callFunction(method, guest, argument))
  const run = (name, argument) => {
    argument.consume((handle) => callGuest(name, handle).dispose())
    vm.executePendingJobs()
  }

  return ({ now, code, results }) => {
    clockNs = BigInt(now) * 1000000n
    step = { calls: [], logs: [] }
    inputChars = 0
    try {
      if (code !== undefined) run('start', vm.evalCode('(async function () {' + code + '\\n})', 'script.js'))
      for (const result of results ?? []) if (step.failure === undefined) run('settle', vm.newString(result))
      const [rejection] = unhandled.values()
      if (rejection && step.failure === undefined) step.unhandled = callGuest('describe', rejection[1]).consume(String)
    } catch (error) {
      const line = /script\\.js:(\\d+)/.exec(error.stack)?.[1]
      fail(error.name + ': ' + error.message + (line ? ' (line ' + line + ')' : ''))
    }
    return step
  }
}
`
