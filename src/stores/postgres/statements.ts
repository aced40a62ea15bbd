import { LOG_VERSION } from '../../protocol/entries.js'
import { INDEXED_ID_CHARS } from './schema.js'

/**
 * The store's SQL. Each is one unnamed statement outside any transaction: it takes one round trip, works through a
 * transaction pooler, and leaves no lock in the hands of a process that freezes.
 */
export function statementsFor(prefix: string, leaseMs: number) {
  const sessions = `${prefix}_sessions`
  const key = `replace(key::text, '-', '') as key`
  const updatedAt = '(extract(epoch from updated_at) * 1000000)::bigint as updated'
  const indexed = `select ${key}, session_id, stage, ${updatedAt} from`
  const recent = `
    (updated_at, s.key) < (timestamptz 'epoch' + $2::bigint * interval '1 microsecond', $3)
    order by updated_at desc, s.key desc limit $4`
  const indexedId = `left(session_id, ${INDEXED_ID_CHARS}) collate "C"`
  return {
    version: `select max(version) as version from ${prefix}_schema`,
    commit: `select result from ${prefix}_commit($1, $2, ${Math.round(leaseMs)}, ${LOG_VERSION}) result`,
    // It skips rows that are being written, so that it never waits.
    renew: `
      with renewed as (
        update ${sessions} set expires_at = clock_timestamp() + interval '${Math.round(leaseMs)} milliseconds'
        where key in (select key from ${sessions} where key = any($1) and holder = any($2) for no key update skip locked)
      ) select holder from ${sessions} where key = any($1)`,
    inboxes: `select ${key}, item from ${prefix}_inbox i where i.key = any($1) order by seq`,
    sessions: `
      select ${key}, session_id, log_id, log_version, entries, bytes, checksum, running, paused, has_message, draft,
        ${updatedAt}, holder is not null and expires_at >= clock_timestamp() as is_held,
        case when coalesce(summary_seq, entries) = entries then summary end as summary
      from ${sessions} s where s.key = any($1)`,
    lines: `select entry from ${prefix}_entries where log_id = $1 and seq > $2 and seq <= $3 order by seq`,
    checkpoint: `
      select seq from ${prefix}_checkpoints where log_id = $1 and seq <= $2 order by seq desc offset $3 limit 1`,
    values: `select name, value from ${prefix}_values where log_id = $1 and name = any($2)`,
    cacheSummary: `
      update ${sessions} set summary = $3, summary_seq = entries, running = $4 = 'running', paused = $4 = 'paused'
      where key = (
        select key from ${sessions} where log_id = $1 and entries = $2 and (summary is null or summary_seq is not null)
        for no key update skip locked)`,
    ids: `select session_id from ${sessions} where entries > 0`,
    recent: `${indexed} ${sessions} s where stage = $1 and ${recent}`,
    recentInScope: `${indexed} ${sessions} s where scope = $5 and stage = $1 and ${recent}`,
    // The offset keeps the planner from reading the index by time instead.
    sortWithPrefix: `
      ${indexed} (select * from ${sessions} where ${indexedId} between $5 and $6 offset 0) s
      where stage = any($1) and ${recent}`,
    withPrefix: `${indexed} ${sessions} s where ${indexedId} between $1 and $2 and entries > 0 order by ${indexedId} limit $3`,
  }
}

export type Statements = ReturnType<typeof statementsFor>
