import { fingerprint } from '../support/text.js'

const DIGEST_CHARS = 7
/** A full segment never changes, so a store that keeps large values once does not store it again. */
const SEGMENT_CHARS = 8_192 * DIGEST_CHARS

// A checkpoint must remember every earlier `requestId`, and some call ids, in little space. It keeps short digests in
// sorted strings, so a match only means that the earlier entries may have the id.

const digestOf = (id: string): string => fingerprint(id).slice(-DIGEST_CHARS)

/**
 * Whether a provider may give this call id again, as with `call_0`. One with a random part needs no place in the index,
 * which would otherwise grow with every call.
 */
export const mayRecur = (callId: string): boolean => !/\d[a-z][a-z\d]{6}/i.test(callId)

/** Whether the index may hold this id. */
export function mayHold(index: readonly string[], id: string): boolean {
  const digest = index.length ? digestOf(id) : ''
  return index.some((segment) => {
    for (let low = 0, high = segment.length / DIGEST_CHARS; low < high; ) {
      const middle = (low + high) >>> 1
      const found = segment.slice(middle * DIGEST_CHARS, (middle + 1) * DIGEST_CHARS)
      if (found === digest) return true
      if (found < digest) low = middle + 1
      else high = middle
    }
    return false
  })
}

/** The index with more ids. */
export function withIds(index: readonly string[], ids: Iterable<string>): string[] {
  const full = index.filter((segment) => segment.length >= SEGMENT_CHARS)
  const digests = index.slice(full.length).flatMap((segment) => segment.match(/.{7}/g) ?? [])
  for (const id of ids) if (!mayHold(index, id)) digests.push(digestOf(id))
  return digests.length ? [...full, digests.sort().join('')] : full
}
