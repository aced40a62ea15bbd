import { floorOf, headers, url } from './floor.ts'

export const contender = floorOf(
  (json) => json,
  async (body) => {
    // With these two options, fetch does not copy the request.
    const response = await fetch(url, { method: 'POST', headers, body, redirect: 'error', window: null })
    if (!response.ok) throw new Error(await response.text())
    const reader = (response.body as ReadableStream).getReader()
    while (!(await reader.read()).done);
  },
)
