import { execFileSync, execSync } from 'node:child_process'
import { availableParallelism, cpus, totalmem } from 'node:os'
import { join, resolve } from 'node:path'
import { parseArgs } from 'node:util'
import { compareDurable } from './durable/suite.ts'
import { BENCH, openStage, ROOT, versionOf } from './harness/stage.ts'
import { comparePeers } from './peers/suite.ts'
import { CONTENDERS, WORKLOADS } from './peers/workloads.ts'
import { measureHeap, measureWidth } from './width/suite.ts'
import { compareWorkflows } from './workflows/suite.ts'

/** Benchmarks that stand alone, each in the file of its name. They run the source. */
const SCRIPTS = [
  'context',
  'memory',
  'stores',
  'postgres',
  'conversations',
  's3',
  'workspace',
  'code-mode',
  'protocols',
]
const SUITES = ['peers', 'durable', 'workflows', 'width', 'heap', ...SCRIPTS]
const PACKAGES = ['@strands-agents/sdk', 'ai', '@openai/agents', '@earendil-works/pi-agent-core']
const SHARED = ['openai', '@aws-sdk/client-bedrock-runtime', 'zod']

const USAGE = `Usage: npm run bench -- [suite...] [options]

Suites: ${SUITES.join(', ')}. Default: peers.

  --quick           one pass over less work: rough figures, not for publishing
  --workload a,b    of peers: ${WORKLOADS.map(({ name }) => name).join(', ')}
  --contender a,b   of peers: ${CONTENDERS.join(', ')}
  --case text       of width: the cases whose title holds the text
  --package dir     measure another checkout, already built, instead of building this one
  --profile dir     leave a CPU profile of each measured process there
  --transcripts dir of context: also replay the recorded conversations in this folder`

function refuse(problem: string): never {
  console.error(`${problem}\n\n${USAGE}`)
  process.exit(2)
}

function readArguments() {
  const [flag, text] = [{ type: 'boolean', default: false }, { type: 'string' }] as const
  const options = {
    help: flag,
    quick: flag,
    workload: text,
    contender: text,
    case: text,
    package: text,
    profile: text,
    transcripts: text,
  }
  try {
    return parseArgs({ options, allowPositionals: true })
  } catch (error) {
    refuse((error as Error).message)
  }
}

function choose<Name extends string>(kind: string, known: readonly Name[], given?: string[]): Name[] {
  const unknown = given?.find((name) => !known.includes(name as Name))
  if (unknown !== undefined) refuse(`There is no ${kind} "${unknown}".`)
  return known.filter((name) => given?.includes(name) ?? true)
}

const { values, positionals } = readArguments()
const { quick } = values
if (values.help) {
  console.log(USAGE)
  process.exit()
}
const implied = values.case ? ['width'] : ['peers']
const suites = choose('suite', SUITES, positionals.length ? positionals : implied)
const contenders = choose('contender', CONTENDERS, values.contender?.split(','))
const workloads = choose(
  'workload',
  WORKLOADS.map(({ name }) => name),
  values.workload?.split(','),
)

if (Number.parseInt(process.versions.node, 10) < 24)
  refuse(`The benchmark needs Node 24 or later, not ${process.version}.`)
if (!PACKAGES.every((name) => versionOf(name))) refuse('The peers are not installed. Run: npm ci --prefix bench')
const drifted = SHARED.find((name) => versionOf(name) !== versionOf(name, ROOT))
if (drifted) {
  refuse(`All must use one ${drifted}. Run: npm install --prefix bench -E ${drifted}@${versionOf(drifted, ROOT)}`)
}

const machine = `${availableParallelism()} cores of ${cpus()[0]?.model}, ${Math.round(totalmem() / 2 ** 30)} GiB`
console.log(`Node ${process.versions.node} on ${process.platform} ${process.arch}, ${machine}.`)
console.log(`${[...PACKAGES, ...SHARED].map((name) => `\`${name}\` ${versionOf(name)}`).join(', ')}.\n`)
if (quick) console.log('A quick run: less work than the titles say, in one pass.\n')

if (suites.some((suite) => !SCRIPTS.includes(suite))) {
  if (!values.package) execSync('npm run build', { cwd: ROOT, stdio: ['ignore', 'ignore', 'inherit'] })
  const stage = await openStage(resolve(values.package ?? ROOT), values.profile && resolve(values.profile))
  if (suites.includes('peers')) {
    const chosen = WORKLOADS.filter(({ name }) => workloads.includes(name))
    await comparePeers(stage, chosen, contenders, quick)
  }
  if (suites.includes('durable')) await compareDurable(stage, quick)
  if (suites.includes('workflows')) await compareWorkflows(stage, quick)
  if (suites.includes('width')) await measureWidth(stage, values.case ?? '', quick)
  if (suites.includes('heap')) await measureHeap(stage, quick)
  stage.close()
}
const folder = values.transcripts ? [resolve(values.transcripts)] : []
for (const script of suites.filter((suite) => SCRIPTS.includes(suite))) {
  execFileSync(process.execPath, ['--import', 'tsx', join(BENCH, `${script}.ts`), ...folder], {
    cwd: ROOT,
    stdio: 'inherit',
  })
  console.log()
}
