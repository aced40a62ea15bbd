const CHUNK_BYTES = 8192

/** Bytes as base64, on any runtime. */
export function toBase64(source: ArrayBufferView | ArrayBuffer): string {
  const bytes = ArrayBuffer.isView(source)
    ? new Uint8Array(source.buffer, source.byteOffset, source.byteLength)
    : new Uint8Array(source)
  let binary = ''
  for (let start = 0; start < bytes.length; start += CHUNK_BYTES) {
    binary += Reflect.apply(String.fromCharCode, null, bytes.subarray(start, start + CHUNK_BYTES))
  }
  return btoa(binary)
}

/** The bytes that some base64 holds. It throws if that is not base64. */
export function bytesFromBase64(base64: string): Uint8Array {
  const binary = atob(base64)
  const bytes = new Uint8Array(binary.length)
  for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index)
  return bytes
}

/** The UTF-8 text that some base64 holds. It throws if that is not base64. */
export function textFromBase64(base64: string): string {
  return new TextDecoder().decode(bytesFromBase64(base64))
}

/** Whether a value holds raw bytes. It goes by tag, which holds across realms. */
export function isBytes(value: unknown): value is Uint8Array | ArrayBuffer {
  const tag = (value as { [Symbol.toStringTag]?: unknown } | undefined)?.[Symbol.toStringTag]
  return tag === 'Uint8Array' || tag === 'ArrayBuffer'
}
