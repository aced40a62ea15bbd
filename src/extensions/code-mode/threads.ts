import { Worker } from 'node:worker_threads'
import { WORKER_SOURCE } from './worker-source.js'

/** The compiled QuickJS, and where a worker finds its library. */
export interface Engine {
  libraryUrl: string
  wasm: WebAssembly.Module
}

const MAX_IDLE_THREADS = 4
const IDLE_MS = 60_000

/** Starting a thread costs far more than a usual script, so a few are kept. Each has the timer that ends it. */
const idle = new Map<Worker, NodeJS.Timeout>()

function forget(worker: Worker): void {
  clearTimeout(idle.get(worker))
  idle.delete(worker)
}

/** A thread that runs no script. */
export function takeThread(engine: Engine): Worker {
  const [kept] = idle.keys()
  if (kept) {
    forget(kept)
    kept.ref()
    return kept
  }
  const worker = new Worker(WORKER_SOURCE, { eval: true, workerData: engine, env: {}, execArgv: [] })
  // Whoever waits for a reply is told of an error. One that comes after an abort must not crash the process.
  return worker.on('error', () => forget(worker))
}

/** Keeps a thread for the next script, or ends it. A kept thread does not keep the process alive. */
export function releaseThread(worker: Worker, isReusable: boolean): void {
  const end = (): void => {
    forget(worker)
    void worker.terminate()
  }
  if (isReusable && idle.size < MAX_IDLE_THREADS) {
    worker.postMessage({})
    worker.unref()
    idle.set(worker, setTimeout(end, IDLE_MS).unref())
  } else end()
}
