import { onTestFinished } from 'vitest'
import { listen } from './shop.js'

/** Serves a handler on loopback until the test ends. */
export async function start(handler: (request: Request) => Promise<Response>): Promise<string> {
  const { url, close } = await listen(handler)
  onTestFinished(close)
  return url
}

export const post = (url: string, body: unknown, headers = {}) =>
  fetch(url, {
    method: 'POST',
    headers: { 'content-type': 'application/json', 'x-user': 'ann', ...headers },
    body: typeof body === 'string' ? body : JSON.stringify(body),
  })
