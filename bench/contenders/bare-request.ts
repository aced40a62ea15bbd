import { once } from 'node:events'
import { Agent } from 'undici'
import { floorOf, headers, url } from './floor.ts'

const dispatcher = new Agent()

export const contender = floorOf(
  (json) => Buffer.from(json),
  async (body) => {
    const response = await dispatcher.request({ origin: url.origin, path: url.pathname, method: 'POST', headers, body })
    if (response.statusCode !== 200) throw new Error(await response.body.text())
    await once(response.body.resume(), 'end')
  },
)
