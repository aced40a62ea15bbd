import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:net'
import { tmpdir } from 'node:os'
import { delimiter, join, resolve } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import pg from 'pg'

const DEBIAN = '/usr/lib/postgresql'
/** PostgreSQL and PgBouncer refuse to run as root. */
const NOBODY = process.getuid?.() === 0 ? { uid: 65534, gid: 65534 } : {}

function find(program) {
  const folders = [
    ...(existsSync(DEBIAN) ? readdirSync(DEBIAN).map((version) => join(DEBIAN, version, 'bin')) : []),
    ...process.env.PATH.split(delimiter),
    '/usr/sbin',
    join(import.meta.dirname, '../../../.cache/services/bin'),
  ]
  const path = folders.map((folder) => resolve(folder, program)).find(existsSync)
  if (!path) throw new Error(`${program} is not installed. Run "bash .ci/services", or put it on the PATH.`)
  return path
}

async function freePort() {
  const server = createServer().listen(0, '127.0.0.1')
  await once(server, 'listening')
  const { port } = server.address()
  await once(server.close(), 'close')
  return port
}

function serverFolder() {
  const dir = mkdtempSync(join(tmpdir(), 'loopwright-server-'))
  if (NOBODY.uid) chownSync(dir, NOBODY.uid, NOBODY.gid)
  return dir
}

/** Starts a program and waits until `probe` resolves. It gives a function that stops the program. */
async function serve(program, args, options, probe) {
  const child = spawn(find(program), args, { ...options, stdio: ['ignore', 'ignore', 'pipe'] })
  let log = ''
  child.stderr.on('data', (chunk) => {
    log = (log + chunk).slice(-2000)
  })
  const exited = once(child, 'exit')
  const stop = (signal) => (child.kill(signal) ? exited : undefined)
  const answers = () =>
    probe()
      .then(() => true)
      .catch(() => false)
  for (const deadline = Date.now() + 90_000; !(await answers()); await sleep(100)) {
    if (child.exitCode === null && Date.now() < deadline) continue
    await stop('SIGKILL')
    throw new Error(`${program} did not start:\n${log}`)
  }
  return stop
}

async function ping(connectionString) {
  const client = new pg.Client({ connectionString })
  await client.connect()
  await client.end()
}

/** A new PostgreSQL cluster on loopback, with its default durability. */
export async function startPostgres() {
  const dir = serverFolder()
  const port = await freePort()
  const url = `postgres://postgres@127.0.0.1:${port}/postgres`
  const options = { ...NOBODY, cwd: dir }
  execFileSync(find('initdb'), ['-D', dir, '-U', 'postgres', '-A', 'trust', '-E', 'UTF8', '--no-locale', '-N'], options)
  const start = () =>
    serve('postgres', ['-D', dir, '-h', '127.0.0.1', '-p', `${port}`, '-k', ''], options, () => ping(url))
  let stop = await start()
  return {
    url,
    port,
    /** An immediate shutdown, so that the start goes through crash recovery. */
    async crashAndRestart() {
      await stop('SIGQUIT')
      stop = await start()
    },
    async stop() {
      await stop('SIGQUIT')
      rmSync(dir, { recursive: true, force: true })
    },
  }
}

/** PgBouncer in transaction mode, with two connections to the server on `serverPort`. */
export async function startPooler(serverPort) {
  const dir = serverFolder()
  const port = await freePort()
  const url = `postgres://postgres@127.0.0.1:${port}/postgres`
  const settings = [
    ...['[databases]', `postgres = host=127.0.0.1 port=${serverPort} user=postgres`],
    ...['[pgbouncer]', 'listen_addr = 127.0.0.1', `listen_port = ${port}`, 'unix_socket_dir =', 'auth_type = any'],
    ...['pool_mode = transaction', 'default_pool_size = 2', 'server_round_robin = 1'],
  ]
  writeFileSync(join(dir, 'pgbouncer.ini'), settings.join('\n'), { mode: 0o644 })
  const stop = await serve('pgbouncer', ['pgbouncer.ini'], { ...NOBODY, cwd: dir }, () => ping(url))
  return {
    url,
    async stop() {
      await stop('SIGKILL')
      rmSync(dir, { recursive: true, force: true })
    },
  }
}

/** moto's S3 on loopback, with one empty bucket. It honours conditional writes. */
export async function startS3() {
  const port = await freePort()
  const endpoint = `http://127.0.0.1:${port}`
  const python = join(import.meta.dirname, '../../../.cache/moto/bin/python')
  const args = [join(import.meta.dirname, 'serve_s3.py'), `${port}`]
  const env = { ...process.env, AWS_EC2_METADATA_DISABLED: 'true' }
  const stop = await serve(python, args, { env }, () => fetch(endpoint))
  const bucket = 'sessions'
  await fetch(`${endpoint}/${bucket}`, { method: 'PUT' })
  return { endpoint, bucket, stop: () => stop('SIGKILL') }
}

/** Temporal's development server on loopback, in memory, and a client of it. */
export async function startTemporal() {
  const { Client, Connection } = await import('@temporalio/client')
  const port = await freePort()
  const address = `127.0.0.1:${port}`
  const connection = Connection.lazy({ address })
  const args = ['server', 'start-dev', '--headless', '--ip', '127.0.0.1', '--port', `${port}`, '--log-level', 'error']
  const stop = await serve('temporal', args, {}, () =>
    connection.workflowService.describeNamespace({ namespace: 'default' }),
  )
  return {
    address,
    client: new Client({ connection }),
    async stop() {
      await connection.close()
      await stop('SIGKILL')
    },
  }
}
