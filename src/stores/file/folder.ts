import { fstatSync, readFileSync } from 'node:fs'
import { opendir } from 'node:fs/promises'
import { sep } from 'node:path'
import { AgentError } from '../../protocol/errors.js'
import type { StoredStatus } from '../../protocol/store.js'
import { stateOf } from '../shared/session-query.js'
import { SESSION_FILE_NAME, type SessionFile, sessionFile } from './format.js'
import { Inboxes } from './inbox.js'
import { codeOf, ifExists, withFile } from './io.js'
import { Locks } from './locks.js'
import { readHeader, readSummary } from './reading.js'
import { SessionIndex } from './session-index.js'

/** The name of the draft within the lease holder's folder. */
export const DRAFT = 'draft.json'

/** Whether an error concerns one session's file, rather than the folder or this process. */
export function isFileFault(error: unknown): boolean {
  return error instanceof AgentError || ['EACCES', 'EISDIR', 'EIO', 'ELOOP'].includes(codeOf(error))
}

/** The folder of a `FileStore`, and what is in it. */
export class Folder {
  /** Ends with a separator. */
  readonly dir: string
  readonly indexDir: string
  readonly locks: Locks
  readonly index: SessionIndex
  readonly inboxes: Inboxes

  constructor(dir: string, leaseMs: number) {
    this.dir = dir.endsWith(sep) ? dir : dir + sep
    this.indexDir = `${this.dir}.index`
    this.locks = new Locks(`${this.indexDir}/spare-locks`, leaseMs)
    this.index = new SessionIndex(this.indexDir)
    this.inboxes = new Inboxes(`${this.dir}.inbox`)
  }

  fileOf(sessionId: string): SessionFile {
    return sessionFile(this.dir, sessionId)
  }

  /** The names of the session files. The folder is read in small steps, which lets other work run in between. */
  async *fileNames(): AsyncGenerator<string> {
    const entries = await opendir(this.dir, { bufferSize: 64 }).catch((error) => {
      if (codeOf(error) !== 'ENOENT') throw error
      return []
    })
    for await (const { name } of entries) if (SESSION_FILE_NAME.test(name)) yield name
  }

  /** Every `wanted` session that has entries. A file whose header cannot be read has no known id, and is left out. */
  async *files(wanted?: (path: string) => boolean): AsyncGenerator<SessionFile & { modifiedAt: number }> {
    for await (const name of this.fileNames()) {
      const path = this.dir + name
      if (wanted && !wanted(path)) continue
      const file = await withFile(path, async (fd) => {
        const { size, mtimeMs } = fstatSync(fd)
        const header = await readHeader(fd, size, path)
        return header && header.end < size ? { ...this.fileOf(header.sessionId), modifiedAt: mtimeMs } : undefined
      }).catch((error) => {
        if (!isFileFault(error)) throw error
      })
      if (file && file.path === path) yield file
    }
  }

  async status(file: SessionFile, { withDraft = false } = {}): Promise<StoredStatus | undefined> {
    return withFile(file.path, async (fd) => {
      for (;;) {
        const { size } = fstatSync(fd)
        const summary = await readSummary(fd, file)
        if (!summary) return undefined
        const hasMessage = this.inboxes.items(file.key).some(({ type }) => type === 'message')
        const home = this.locks.holderOf(file.path)
        const status: StoredStatus = { ...summary, state: stateOf(summary.state, home !== undefined, hasMessage) }
        // A turn that ended during these reads must not be mistaken for one that crashed.
        if (status.state === 'interrupted' && fstatSync(fd).size !== size) continue
        const draft = home && withDraft && ifExists(() => readFileSync(`${home}/${DRAFT}`, 'utf8'))
        return draft ? { ...status, draft: JSON.parse(draft) } : status
      }
    })
  }
}
