import { Crc32 } from '@smithy/core/checksum'
import { EventStreamCodec } from '@smithy/core/event-streams'
import { jsonOrText } from '../../support/text.js'
import { ProviderFailure } from '../shared/failure.js'
import type { Reply } from '../shared/reply.js'
import { REPLY_LIMITS } from '../shared/reply-limits.js'
import { type Body, readReply } from '../shared/stream.js'

const LENGTH_BYTES = 4
const CHECKSUM_BYTES = 4
const decoder = new TextDecoder()
const codec = new EventStreamCodec(
  (bytes) => decoder.decode(bytes as Uint8Array),
  (text) => new TextEncoder().encode(text),
)

function concat(chunks: Uint8Array[], size: number): Uint8Array {
  const whole = new Uint8Array(size)
  let at = 0
  for (const chunk of chunks) {
    whole.set(chunk, at)
    at += chunk.length
  }
  return whole
}

/** A frame that was decoded as an event. */
interface EventFrame {
  bytes: Uint8Array
  payloadAt: number
  type: string
}

/**
 * Whether a frame is intact and has the headers of an earlier one. A frame is its length, its headers' length, a
 * checksum of those two, the headers, the payload and a checksum of it all.
 */
function repeatsHeaders(frame: Uint8Array, checksum: number, { bytes, payloadAt }: EventFrame): boolean {
  for (let at = LENGTH_BYTES; at < 2 * LENGTH_BYTES; at++) if (frame[at] !== bytes[at]) return false
  for (let at = 2 * LENGTH_BYTES + CHECKSUM_BYTES; at < payloadAt; at++) if (frame[at] !== bytes[at]) return false
  const crc = new Crc32()
  crc.update(frame.subarray(0, -CHECKSUM_BYTES))
  return crc.digestSync() === checksum
}

/** Reads a binary event stream, whose frames each start with their length. An exception in it is thrown. */
export async function readFrames<Event>(
  body: Body,
  reply: Reply,
  onEvent: (type: string, event: Event) => void,
): Promise<void> {
  let pending: Uint8Array[] = []
  let size = 0
  let needed = LENGTH_BYTES

  /** The previous event. Nearly every frame repeats its headers, which cost more to decode than the payload. */
  let last: EventFrame | undefined

  function decodeEvent(bytes: Uint8Array): EventFrame {
    const { headers, body: payload } = codec.decode(bytes)
    const payloadAt = bytes.length - payload.length - CHECKSUM_BYTES
    if (headers[':message-type']?.value === 'event')
      return { bytes, payloadAt, type: String(headers[':event-type']?.value) }
    const type = (headers[':exception-type'] ?? headers[':error-code'])?.value
    throw new ProviderFailure({ type, error: headers[':error-message']?.value ?? jsonOrText(decoder.decode(payload)) })
  }

  function onFrame(frame: Uint8Array, checksum: number): void {
    if (!last || !repeatsHeaders(frame, checksum, last)) last = decodeEvent(frame)
    onEvent(last.type, JSON.parse(decoder.decode(frame.subarray(last.payloadAt, -CHECKSUM_BYTES))))
  }

  await readReply(body, reply, (chunk) => {
    pending.push(chunk)
    size += chunk.length
    if (size < needed) return
    const bytes = pending.length === 1 ? chunk : concat(pending, size)
    const view = new DataView(bytes.buffer, bytes.byteOffset, size)
    let at = 0
    while (!reply.done && !reply.io.signal.aborted) {
      needed = size - at < LENGTH_BYTES ? LENGTH_BYTES : view.getUint32(at)
      // Text, such as a proxy's error page, reads as a length of over 150 MB.
      if (needed >= 0x09000000) throw reply.broken('is not an event stream')
      if (needed > REPLY_LIMITS.eventBytes) throw reply.tooLarge('eventBytes', 'bytes in one event')
      if (size - at < needed) break
      onFrame(new Uint8Array(bytes.buffer, bytes.byteOffset + at, needed), view.getUint32(at + needed - CHECKSUM_BYTES))
      at += needed
    }
    size -= at
    pending = size > 0 ? [bytes.subarray(at)] : []
  })
  if (size > 0 && !reply.done) throw reply.broken('was cut off')
}
