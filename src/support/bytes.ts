const CHUNK_BYTES = 8192

/** Encodes bytes as base64, on any runtime. */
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

/** Whether a text can be decoded as base64. Its padding may be left out. */
export function isBase64(text: string): boolean {
  const digits = text.length % 4 ? text : text.slice(0, text.endsWith('==') ? -2 : text.endsWith('=') ? -1 : undefined)
  return digits.length % 4 !== 1 && !/[^A-Za-z0-9+/]/.test(digits)
}

/** Decodes base64, such as the `data` of a media part, on any runtime. Throws if the text is not base64. */
export function bytesFromBase64(base64: string): Uint8Array {
  const binary = atob(base64)
  const bytes = new Uint8Array(binary.length)
  for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index)
  return bytes
}

/** Decodes base64 to UTF-8 text. Throws if the text is not base64. */
export function textFromBase64(base64: string): string {
  return new TextDecoder().decode(bytesFromBase64(base64))
}

/** Whether a value holds raw bytes. It checks the string tag, because `instanceof` fails across realms. */
export function isBytes(value: unknown): value is Uint8Array | ArrayBuffer {
  const tag = (value as { [Symbol.toStringTag]?: unknown } | undefined)?.[Symbol.toStringTag]
  return tag === 'Uint8Array' || tag === 'ArrayBuffer'
}
