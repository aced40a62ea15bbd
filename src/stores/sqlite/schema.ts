import type Libsql from 'libsql'

export const SCHEMA_VERSION = 1

export const SCHEMA = `
create table loopwright_schema (version integer primary key);
insert into loopwright_schema values (${SCHEMA_VERSION});

create table loopwright_sessions (
  number integer primary key autoincrement, -- never reused, so it names one log
  key text not null unique, -- a digest of the id
  session_id text not null, -- escaped as inside a JSON string
  scope text,
  stage text,
  updated_at integer not null, -- epoch microseconds
  has_inbox integer not null,
  record text not null -- JSON: the end of the log, the summary, the lease and the inbox
);
create index loopwright_by_time on loopwright_sessions (stage, updated_at, key);
create index loopwright_by_scope on loopwright_sessions (scope, stage, updated_at, key) where scope is not null;
create index loopwright_by_id on loopwright_sessions (session_id);

create table loopwright_entries (
  session integer not null references loopwright_sessions on delete cascade,
  seq integer not null,
  is_checkpoint integer not null,
  entry text not null, -- JSON
  primary key (session, seq)
);
create index loopwright_checkpoints on loopwright_entries (session, seq) where is_checkpoint;

create table loopwright_values (
  session integer not null references loopwright_sessions on delete cascade,
  name text not null, -- the SHA-256 of the value
  value text not null, -- a large string as JSON, stored once for each session
  primary key (session, name)
);`

/** 0 if the store's tables do not exist. The file may have other tables. */
export function versionOf(database: Libsql.Database): number {
  if (database.prepare("select 1 from sqlite_schema where name = 'loopwright_schema'").all().length === 0) return 0
  const [row] = database.prepare('select max(version) as version from loopwright_schema').all()
  return (row as { version: number }).version
}
