import { successOf, type Target } from './http.js'
import type { JsonBody } from './json.js'
import type { OpenResponse } from './stream.js'

/** A client of the `openai` or `@anthropic-ai/sdk` package, of any version. */
export interface SdkClient {
  baseURL: string
  apiKey?: unknown
  /** The SDK's method for sending a POST request. */
  post(path: string, options: never): { asResponse(): Promise<Response> }
}

/** Posts a JSON body through an SDK's client, with its retries off, and returns the response. */
export async function postByClient(
  client: SdkClient,
  path: string,
  json: JsonBody,
  headers: object,
  signal: AbortSignal,
): Promise<OpenResponse> {
  // Some clients, such as Azure's, read or rewrite the body, so it is passed as an object.
  const body: unknown = JSON.parse(json.text())
  const options = { body, headers, signal, stream: true, maxRetries: 0 }
  return successOf(await client.post(path, options as never).asResponse(), signal)
}

/**
 * The URL and headers that an SDK uses for a path. The client is given a `fetch` that records the request and sends
 * nothing. Asking once, and not for every request, saves about a fifth of a request's CPU.
 */
export async function recordTarget(
  createClient: (fetch: typeof globalThis.fetch) => Promise<SdkClient>,
  path: string,
  headers: object,
): Promise<Target> {
  let target: Target | undefined
  const client = await createClient(async (url, init) => {
    // These describe the SDK's own timeout, retries and platform, and none of that applies to the later requests.
    const sent = [...new Headers(init?.headers)].filter(([name]) => !name.startsWith('x-stainless-') || name in headers)
    target = { url: new URL(String(url)), headers: Object.fromEntries(sent), directReplies: 0 }
    return new Response()
  })
  await client.post(path, { body: {}, headers, maxRetries: 0 } as never).asResponse()
  return target as Target
}
