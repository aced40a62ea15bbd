import { createHash } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { LOG_VERSION } from '../../protocol/entries.js'
import { AgentError } from '../../protocol/errors.js'
import { rule } from '../../protocol/options.js'

export const DEFAULT_LEASE_MS = 10_000

/** A holder can miss all but the last of these and keep its lease. */
export const RENEWALS_PER_LEASE = 5

export const leaseMsRule = rule(
  'a number of milliseconds from 100 to 86400000',
  (value) => typeof value === 'number' && value >= 100 && value <= 86_400_000,
)

/** A 128-bit hash of any string. It hashes UTF-16, since UTF-8 would merge unpaired surrogates. */
export function digest(text: string): string {
  return createHash('sha256').update(text, 'utf16le').digest('hex').slice(0, 32)
}

/** Repeats `attempt` with randomized backoff until it returns a value or `signal` aborts. */
export async function pollUntilWon<Won>(attempt: () => Promise<Won | undefined>, signal?: AbortSignal): Promise<Won> {
  for (let waitMs = 5; ; waitMs = Math.min(waitMs * 1.5, 200)) {
    signal?.throwIfAborted()
    const won = await attempt()
    if (won) return won
    await sleep(waitMs * (0.5 + Math.random()), undefined, { signal }).catch(() => {})
  }
}

export function leaseLost(): AgentError {
  return new AgentError(
    'lease_lost',
    'The lease expired while this process was frozen, and another process took over the session. ' +
      'This process runs nothing more for it. Repeat the call with the same requestId, or call resume(), to get the outcome.',
  )
}

/** Throws `store_version` if a log was written by a later release. */
export function checkVersion(version: number, where: string): void {
  if (version <= LOG_VERSION) return
  throw new AgentError(
    'store_version',
    `${where} has format version ${version}, and this release reads up to ${LOG_VERSION}. ` +
      'Nothing was changed. Upgrade loopwright.',
  )
}
