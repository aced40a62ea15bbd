import { basename, join } from 'node:path'
import { FileStore } from 'loopwright/file'
import { PostgresStore } from 'loopwright/postgres'
import { S3Store } from 'loopwright/s3'
import { SqliteStore } from 'loopwright/sqlite'

export async function s3ClientFor(endpoint) {
  const { S3Client } = await import('@aws-sdk/client-s3')
  const credentials = { accessKeyId: 'dummy', secretAccessKey: 'dummy' }
  return new S3Client({ endpoint, region: 'us-east-1', credentials, forcePathStyle: true })
}

/** The store that a plain description stands for, so that a child process can open the same one. */
export async function openStore({ dir, url, tablePrefix, isSqlite, endpoint, bucket, leaseMs }) {
  if (isSqlite) {
    const store = new SqliteStore({ path: join(dir, 'sessions.db'), leaseMs })
    return { store, close: async () => store.close() }
  }
  if (endpoint) {
    const client = await s3ClientFor(endpoint)
    return {
      store: new S3Store({ client, bucket, prefix: basename(dir), leaseMs }),
      close: async () => client.destroy(),
    }
  }
  if (!url) return { store: new FileStore({ dir: join(dir, 'sessions'), leaseMs }), close: async () => {} }
  const { default: pg } = await import('pg')
  const pool = new pg.Pool({ connectionString: url, max: 10 })
  return { store: new PostgresStore({ pool, tablePrefix, leaseMs }), close: () => pool.end() }
}
