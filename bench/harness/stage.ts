// Sets a run up as a user's project would be: plain JavaScript, with the built package in its node_modules.
import { execFile, fork } from 'node:child_process'
import { once } from 'node:events'
import { cpSync, existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { promisify } from 'node:util'
import { build } from 'esbuild'
import '../../test/support/offline.ts'

export const BENCH = dirname(import.meta.dirname)
export const ROOT = dirname(BENCH)

const WORKERS = ['peers/client', 'durable/client', 'workflows/client', 'width/worker', 'width/heap'] as const
const WORKER_TIMEOUT_MS = 300_000

export interface Stage {
  /** Runs a worker in a fresh process, and gives what it reports. Rejects with the error that it printed. */
  run<Result>(worker: (typeof WORKERS)[number], job: object, flags?: string[]): Promise<Result>
  close(): void
}

const manifestOf = (dir: string) => JSON.parse(readFileSync(join(dir, 'package.json'), 'utf8'))

export function versionOf(name: string, project = BENCH): string | undefined {
  const dir = join(project, 'node_modules', name)
  return existsSync(dir) ? manifestOf(dir).version : undefined
}

/** The package shares the peers' copy of a dependency where the versions agree, and brings its own otherwise. */
function install(checkout: string, modules: string): void {
  for (const part of ['package.json', 'dist']) {
    cpSync(join(checkout, part), join(modules, 'loopwright', part), { recursive: true })
  }
  const { dependencies, peerDependencies } = manifestOf(checkout)
  for (const name of Object.keys({ ...dependencies, ...peerDependencies })) {
    const version = versionOf(name, checkout)
    if (!version || version === versionOf(name)) continue
    const link = join(modules, 'loopwright/node_modules', name)
    mkdirSync(dirname(link), { recursive: true })
    symlinkSync(join(checkout, 'node_modules', name), link, 'junction')
  }
}

/** `checkout` holds the built package. With `profileDir`, every worker leaves a CPU profile there. */
export async function openStage(checkout: string, profileDir?: string): Promise<Stage> {
  mkdirSync(join(BENCH, '.cache'), { recursive: true })
  const dir = mkdtempSync(join(BENCH, '.cache/run-'))
  process.on('exit', () => rmSync(dir, { recursive: true, force: true }))
  install(checkout, join(dir, 'node_modules'))
  await build({
    entryPoints: ['server/main', ...WORKERS].map((entry) => join(BENCH, `${entry}.ts`)),
    outdir: dir,
    outbase: BENCH,
    bundle: true,
    splitting: true,
    format: 'esm',
    platform: 'node',
    packages: 'external',
    tsconfigRaw: {},
  })

  const server = fork(join(dir, 'server/main.js'), { execArgv: [] })
  const [{ http1, http2 }] = await once(server, 'message')
  // The dummy keys and nothing else: no proxy, exporter or Node option of the shell's.
  const env = {
    ...Object.fromEntries(Object.entries(process.env).filter(([name]) => /^(AWS|OPENAI|ANTHROPIC)_/.test(name))),
    NODE_ENV: 'production',
    OPENAI_BASE_URL: `${http1}/v1`,
    ANTHROPIC_BASE_URL: http1,
    AWS_ENDPOINT_URL: http2,
    BENCH_HTTP1_URL: http1,
  }
  const profiling = profileDir ? ['--cpu-prof', '--cpu-prof-interval=200', `--cpu-prof-dir=${profileDir}`] : []

  return {
    async run(worker, job, flags = []) {
      const args = [...profiling, ...flags, join(dir, `${worker}.js`), JSON.stringify(job)]
      const { stdout } = await promisify(execFile)(process.execPath, args, { env, timeout: WORKER_TIMEOUT_MS }).catch(
        (cause) => {
          throw new Error(cause.stderr?.trim() || cause.message, { cause })
        },
      )
      return JSON.parse(stdout.slice(stdout.lastIndexOf('\n')))
    },
    close: () => server.disconnect(),
  }
}
