// Test files share their worker process, so that each package in node_modules loads once. This runs before each file,
// and keeps one file from affecting the next. A test that changes any other global must restore it by itself.
import { afterAll, vi } from 'vitest'

// The file gets its own copy of `src` and of the test helpers, with empty caches.
vi.resetModules()

const timers: WeakRef<NodeJS.Timeout>[] = []
const original = { setTimeout, setInterval }

function recording<Start extends (...args: never[]) => unknown>(start: Start): Start {
  return new Proxy(start, {
    apply(target, self, args) {
      const timer = Reflect.apply(target, self, args)
      timers.push(new WeakRef(timer))
      return timer
    },
  })
}

Object.assign(globalThis, { setTimeout: recording(setTimeout), setInterval: recording(setInterval) })

afterAll(() => {
  vi.useRealTimers()
  vi.unstubAllEnvs()
  vi.unstubAllGlobals()
  Object.assign(globalThis, original)
  // A test of a crash abandons its run, which would time out and log during a later file. Timers that keep no process
  // alive stay, because packages such as undici go on using theirs.
  for (const timer of timers.map((reference) => reference.deref())) if (timer?.hasRef()) clearTimeout(timer)
})
