import type { Part } from '@a2a-js/sdk'

// What `a2aHandler` adds to the protocol, and `remoteAgent` makes use of.

/** A card with this extension promises that a message which arrives twice has no second effect. */
export const IDEMPOTENT_MESSAGES = 'urn:loopwright:a2a:idempotent-messages'

/** The text parts, as one text. */
export function textIn(parts: readonly Part[] = [], separator = '\n'): string {
  return parts.flatMap(({ content }) => (content?.$case === 'text' ? content.value : [])).join(separator)
}

/** The values of the data parts. */
export function dataIn(parts: readonly Part[] = []): unknown[] {
  return parts.flatMap(({ content }) => (content?.$case === 'data' ? [content.value] : []))
}
