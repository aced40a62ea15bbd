/** The SQL that creates or replaces the views. Users' views depend on them, so new columns can only go at the end. */
export const viewsSql = (prefix: string): string => String.raw`
-- JSON text as jsonb, which can hold neither NUL nor an unpaired surrogate. Those become U+FFFD.
create function ${prefix}_jsonb(json_text text) returns jsonb language sql immutable parallel safe as $function$
  select regexp_replace(
    json_text, $$(?<!\\)((?:\\\\)*)\\u(?:0000|d[89a-f][0-9a-f]{2})(?:\\u(?:0000|d[89a-f][0-9a-f]{2}))*$$,
    $$\1\\ufffd$$, 'g')::jsonb
$function$;

-- Puts an entry's large values in place, and unwraps the "delegated" entries that held a sub-agent's in version 1.
create function ${prefix}_expand(inout entry jsonb, large_values jsonb, out parent text)
language plpgsql immutable parallel safe as $function$
declare
  path text[];
begin
  for n in 0 .. coalesce(jsonb_array_length(entry -> '$large'), 0) - 1 loop
    path := array(select jsonb_array_elements_text(entry -> '$large' -> n));
    entry := jsonb_set(entry, path, coalesce(large_values -> (entry #>> path), 'null'));
  end loop;
  entry := entry - '$large';
  parent := '';
  while entry ->> 'type' = 'delegated' loop
    parent := parent || '/' || (entry ->> 'callId');
    entry := entry -> 'entry';
  end loop;
end $function$;

-- Every entry as jsonb.
create or replace view ${prefix}_facts as
select s.session_id, e.log_id, e.seq,
  f.parent || coalesce(regexp_replace(
    substring(f.entry ->> 'task' from '/.*'), '(/[^/]+)/agent(?=/|$)', $$\1$$, 'g'), '') as parent,
  f.entry ->> 'type' as type, to_timestamp((f.entry ->> 'at')::float8 / 1000) as at, f.entry,
  f.entry ->> 'task' as task, coalesce(e.seq <= fork.last_seq, false) as is_copy
from ${prefix}_sessions s
left join lateral (
  select 1 + (entry::jsonb ->> 'entries')::integer as last_seq from ${prefix}_entries
  where log_id = s.log_id and seq = 1 and starts_with(entry, '{"type":"forked"')
) fork on true
join ${prefix}_entries e on e.log_id = s.log_id
cross join lateral ${prefix}_expand(${prefix}_jsonb(e.entry), case when strpos(e.entry, '"$large"') > 0 then (
  select jsonb_object_agg(name, ${prefix}_jsonb(value)) from ${prefix}_values v
  where v.log_id = e.log_id and name = any(array(select hit[1] from regexp_matches(e.entry, '"([0-9a-f]{64})"', 'g') hit))
) end) f;

-- Each entry about a call adds what it knows. The last input and the last outcome count.
create or replace view ${prefix}_tool_calls as
select session_id, call_id, min(said ->> 'name') as tool, min(at) as at,
  coalesce((array_agg(said ->> 'status' order by seq desc) filter (where is_outcome))[1], 'pending') as status,
  (array_agg(said #>> '{error,kind}' order by seq desc) filter (where is_outcome))[1] as error_kind,
  (array_agg(said #>> '{error,message}' order by seq desc) filter (where is_outcome))[1] as error_message,
  (array_agg((said ->> 'durationMs')::float8 order by seq desc) filter (where is_outcome))[1] as duration_ms,
  (array_agg(said -> 'input' order by seq desc) filter (where said ? 'input'))[1] as input,
  (array_agg(said -> 'output' order by seq desc) filter (where is_outcome))[1] as output
from (
  -- An id names a call only within its run. Version 1 entries have no task, so their runs are counted.
  select *, type = 'toolFinished' as is_outcome, coalesce(split_part(task, '/', 1),
    (count(*) filter (where type = 'turnStarted' and parent = '') over (partition by session_id order by seq))::text) as run
  from ${prefix}_facts
) facts
cross join lateral jsonb_array_elements(case type
  when 'modelReplied' then entry -> 'content' when 'paused' then entry -> 'pending' else jsonb_build_array(entry)
end) said
cross join lateral coalesce(said ->> 'callId', said ->> 'id') call_id
where call_id is not null and (type <> 'modelReplied' or said ->> 'type' = 'toolCall') and not is_copy
group by session_id, run, parent, call_id;

create or replace view ${prefix}_spend as
select session_id, at, type, entry ->> 'model' as model,
  (entry #>> '{usage,inputTokens}')::numeric as input_tokens,
  (entry #>> '{usage,outputTokens}')::numeric as output_tokens,
  (entry ->> 'costUsd')::numeric as cost_usd
from ${prefix}_facts
where type in ('modelReplied', 'modelFailed', 'compacted') and not is_copy;
`
