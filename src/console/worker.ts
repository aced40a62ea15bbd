import { messageOf } from '../support/text.js'
import { act } from './actions.js'
import type { Question, Reply, WorkerCalls } from './messages.js'
import { placeOf } from './place.js'
import { requestJson } from './views/inspector.js'
import { page } from './views/page.js'
import { type Subject, Workbench } from './workbench.js'

/** Loads the user's module in this process, and answers the supervisor for as long as that is there. */
export function serveSupervisor(load: () => Promise<Subject>): Promise<never> {
  let bench: Workbench
  const calls: WorkerCalls = {
    async start(handover) {
      bench = new Workbench(await load())
      await bench.takeOver(handover)
    },
    async view(query, since) {
      const version = await bench.nextVersion(since)
      return { version, html: (await page(bench, placeOf(query))).source }
    },
    request: (query) => requestJson(bench, placeOf(query)),
    act: (query, fields) => act(bench, placeOf(query), fields),
    retire: () => bench.retire(),
  }
  process.on('message', async ({ id, method, args }: Question) => {
    const reply: Reply = await (calls[method] as (...args: unknown[]) => Promise<unknown>)(...args).then(
      (value) => ({ id, value }),
      (error) => ({ id, error: messageOf(error) }),
    )
    process.send?.(reply)
  })
  // A promise that a tool forgot must not cut off other turns, or lose the sessions that are in memory.
  process.on('unhandledRejection', (error) => console.error(error))
  process.on('disconnect', () => process.exit())
  return new Promise(() => {})
}
