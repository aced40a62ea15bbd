/** Separates the texts of a batch's steps. JSON text contains no control character. */
export const STEP_SEPARATOR = '\x1e'

/** One write to one session. The fields are the columns of `step` in the function below. */
export interface Step {
  action: 'take' | 'append' | 'release' | 'publish' | 'send' | 'remove' | 'delete'
  key: string
  holder: string
  /** The escaped session id, for the actions that may create the session's row. */
  session_id?: string
  /** Of `append`: the number of entries before and after it, and the new size and checksum. */
  before?: number
  after?: number
  bytes?: number
  checksum?: number
  checkpoints?: number[]
  has_values?: true
  summary?: string
  state?: string
  /** Of `send` and `remove`: escaped ids of inbox items. */
  ids?: string[]
  type?: string
}

/**
 * The SQL of the function that commits a batch of steps. Being a function, it is planned once for each connection with
 * no named statement, and holds its locks only while the server is running it, so a frozen client blocks nobody.
 *
 * Each step has a text: the lines of an append, a draft or an inbox item. In an append, each line after the entries is
 * the 64-character name of a large value, followed by the value.
 *
 * It returns one row for each step: `done`, `refused` (the lease is another's), `locked` (another transaction has the
 * session's row, so try again), or the JSON of a lease that was taken. Skipping locked rows means that no session
 * waits for another. Steps must be sorted by key, so that batches that create the same sessions cannot deadlock.
 */
export const commitFunctionSql = (prefix: string): string => `
create function ${prefix}_commit(steps json, texts text, lease_ms integer, version integer) returns setof text
language plpgsql set enable_seqscan = off as $function$
declare
  step record;
  s ${prefix}_sessions;
  expiry timestamptz;
  needs_sync boolean := false;
begin
  for step in select * from rows from (
    json_to_recordset(steps) as (action text, key uuid, holder uuid, session_id text, before integer, after integer,
      bytes bigint, checksum bigint, checkpoints integer[], summary text, state text, ids text[], type text,
      has_values boolean),
    unnest(string_to_array(texts, chr(${STEP_SEPARATOR.charCodeAt(0)})))
  ) as t (action, key, holder, session_id, before, after, bytes, checksum, checkpoints, summary, state, ids, type,
    has_values, body)
  loop
    needs_sync := needs_sync or step.action not in ('release', 'publish');
    expiry := clock_timestamp() + lease_ms * interval '1 millisecond';
    select * into s from ${prefix}_sessions where key = step.key for no key update skip locked;
    if not found then
      if exists (select from ${prefix}_sessions where key = step.key) then
        return next 'locked';
        continue;
      elsif step.session_id is null then
        return next case step.action when 'delete' then 'done' else 'refused' end;
        continue;
      end if;
      insert into ${prefix}_sessions (key, session_id, log_id, log_version, expires_at)
      values (step.key, step.session_id, step.holder, version, now()) on conflict do nothing returning * into s;
      if not found then
        return next 'locked';
        continue;
      end if;
    end if;

    if step.action = 'take' and (s.holder is null or s.holder = step.holder or s.expires_at < clock_timestamp()) then
      update ${prefix}_sessions set holder = step.holder, expires_at = expiry, draft = null where key = s.key;
      return next json_build_object('logId', s.log_id, 'version', s.log_version, 'entries', s.entries,
        'bytes', s.bytes, 'checksum', s.checksum,
        'inbox', array(select item from ${prefix}_inbox where key = s.key order by seq));
      continue;

    elsif step.action = 'send' then
      insert into ${prefix}_inbox (key, seq, id, type, item)
      select s.key, coalesce(max(seq), 0) + 1, step.ids[1], step.type, step.body from ${prefix}_inbox
      where key = s.key having bool_or(id = step.ids[1]) is not true;
      if found and step.type = 'message' and not s.has_message then
        update ${prefix}_sessions set has_message = true where key = s.key;
      end if;

    elsif s.holder is distinct from step.holder or s.entries not in (step.before, step.after) then
      return next 'refused';
      continue;

    -- An append whose response was lost finds the log at its own end, and adds nothing.
    elsif step.action = 'append' and s.entries = step.before then
      if step.summary is not null then
        s.summary := step.summary;
        s.summary_seq := null;
      elsif s.summary is not null and s.summary_seq is null then
        step.state := null;
      end if;
      update ${prefix}_sessions set entries = step.after, bytes = step.bytes, checksum = step.checksum,
        log_version = version, summary = s.summary, summary_seq = s.summary_seq,
        expires_at = expiry, updated_at = clock_timestamp(),
        running = coalesce(step.state = 'running', running), paused = coalesce(step.state = 'paused', paused)
      where key = s.key;
      insert into ${prefix}_entries (log_id, seq, entry)
      select s.log_id, step.before + n, line from unnest(string_to_array(step.body, chr(10))) with ordinality t (line, n)
      where n <= step.after - step.before;
      if step.has_values then
        insert into ${prefix}_values (log_id, name, value)
        select s.log_id, left(line, 64), substr(line, 65)
        from unnest((string_to_array(step.body, chr(10)))[step.after - step.before + 1:]) line on conflict do nothing;
      end if;
      if step.checkpoints is not null then
        insert into ${prefix}_checkpoints (log_id, seq) select s.log_id, unnest(step.checkpoints);
      end if;

    elsif step.action = 'publish' then
      update ${prefix}_sessions set draft = step.body where key = s.key;

    elsif step.action = 'remove' then
      delete from ${prefix}_inbox where key = s.key and id = any(step.ids);
      update ${prefix}_sessions set has_message = false
      where key = s.key and has_message and not exists (select from ${prefix}_inbox where key = s.key and type = 'message');

    elsif step.action = 'release' then
      if s.entries = 0 then
        delete from ${prefix}_sessions where key = s.key and not exists (select from ${prefix}_inbox where key = s.key);
      end if;
      update ${prefix}_sessions set holder = null, draft = null where key = s.key;

    elsif step.action = 'delete' then
      delete from ${prefix}_sessions where key = s.key;
    end if;
    return next 'done';
  end loop;

  -- If a crash loses a release, the lease expires instead. A draft need not be durable.
  if not needs_sync then
    perform set_config('synchronous_commit', 'off', true);
  end if;
end $function$;
`
