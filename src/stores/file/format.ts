import { randomUUID } from 'node:crypto'
import { LOG_VERSION } from '../../protocol/entries.js'
import { AgentError } from '../../protocol/errors.js'
import { isRecord } from '../../support/objects.js'
import { checkVersion, digest } from '../shared/leases.js'

export const NEWLINE = 0x0a

/** Ends a file that is being replaced: readers ignore all that follows. No JSON text holds a raw NUL. */
export const FENCE = '\0fenced\0'

export const SESSION_FILE_NAME = /^[a-z0-9-]{1,80}-[0-9a-f]{32}\.jsonl$/

/** The first line of a session file. */
export interface Header {
  version: number
  logId: string
  sessionId: string
  /** The offset at which the entries begin. */
  end: number
}

/** A session, and the names under which it is stored. */
export interface SessionFile {
  id: string
  /** The digest of the id. */
  key: string
  path: string
}

/** The file's name hints at the id, and is safe and distinct on every file system. */
export function sessionFile(dir: string, id: string): SessionFile {
  const words = id
    .slice(0, 40)
    .toLowerCase()
    .match(/[a-z0-9]+/g) ?? ['session']
  const key = digest(id)
  return { id, key, path: `${dir}${words.join('-')}-${key}.jsonl` }
}

export function headerLine(logId: string, sessionId: string): string {
  return `${JSON.stringify({ format: 'loopwright', version: LOG_VERSION, logId, sessionId })}\n`
}

/**
 * The bytes of a version 1 header as those of the current version, at the same length so that nothing has to move.
 * The `logId` changes too, because 0.1.0 checks only that when it continues from a position.
 */
export function upgradeHeader(bytes: Buffer, header: Header): { bytes: Buffer; logId: string } {
  const isUuid = /^[0-9a-f-]{36}$/.test(header.logId)
  const logId = isUuid ? randomUUID() : header.logId
  const text = bytes.toString('latin1').replace(/("version"\s*:\s*)1/, `$1${LOG_VERSION}`)
  return { bytes: Buffer.from(isUuid ? text.replace(header.logId, logId) : text, 'latin1'), logId }
}

export function corrupt(path: string, line: number, reason: string): AgentError {
  return new AgentError(
    'store_corrupt',
    `${path} is damaged at line ${line}: ${reason}. Nothing was changed. ` +
      'Fix that line, restore the file from a backup, or clear() the session to start it again.',
  )
}

export function lineAt(bytes: Buffer, offset: number): number {
  let line = 1
  for (let end = endOfLine(bytes, 0); end <= offset && end < bytes.length; end = endOfLine(bytes, end)) line++
  return line
}

export function endOfLine(bytes: Buffer, start: number): number {
  return bytes.indexOf(NEWLINE, start) + 1 || bytes.length
}

export function beforeFence(bytes: Buffer): Buffer {
  const fence = bytes.indexOf(FENCE)
  return fence < 0 ? bytes : bytes.subarray(0, fence)
}

/** The header, or `undefined` for a blank file. A file is created whole, so a header is never torn. */
export function parseHeader(file: Buffer, path: string): Header | undefined {
  const bytes = beforeFence(file)
  for (let start = 0, end = 0; start < bytes.length; start = end) {
    end = endOfLine(bytes, start)
    const line = bytes.toString('utf8', start, end).trim()
    if (!line) continue
    let header: unknown
    try {
      header = JSON.parse(line)
    } catch {}
    if (isRecord(header) && header.format === 'loopwright' && typeof header.version === 'number') {
      const { version, logId, sessionId } = header
      checkVersion(version, path)
      if (typeof logId === 'string' && typeof sessionId === 'string') return { version, logId, sessionId, end }
    }
    throw corrupt(path, lineAt(bytes, start), 'it is not the header of a loopwright session (JSON Lines, in UTF-8)')
  }
  return undefined
}
