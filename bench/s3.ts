// Counts the requests that S3Store makes, on moto, and prices them.
// Run `bash .ci/services` once, then `npm run bench -- s3`.
import { setTimeout as sleep } from 'node:timers/promises'
import type { S3Client } from '@aws-sdk/client-s3'
import { S3Store } from 'loopwright/s3'
import { startS3 } from '../test/services/support/servers.js'
import { s3ClientFor } from '../test/stores/support/open-store.js'
import { agentOn } from './durable/loopwright.ts'
import { QUESTION } from './durable/workload.ts'
import { figure, printTable } from './harness/figures.ts'

/** List prices of S3 Standard in us-east-1, in dollars for 1,000 requests. */
const PRICES = { Put: 0.005, List: 0.005, Get: 0.0004, Delete: 0 }
const TURNS = 100
const HOLD_SECONDS = 21

const server = await startS3()
try {
  const s3 = await s3ClientFor(server.endpoint)
  let requests: string[] = []
  const send = (command: { input: { IfNoneMatch?: string } }, options: object) => {
    const { name } = command.constructor
    // A read of the inbox is a conditional GET.
    requests.push(name.startsWith('Get') && command.input.IfNoneMatch ? 'Poll' : name)
    return s3.send(command, options)
  }
  const newStore = (leaseMs?: number) => new S3Store({ client: { send } as S3Client, bucket: server.bucket, leaseMs })

  /** Polls depend on how long the work takes, so only the row for waiting counts them. */
  async function rowOf(
    title: string,
    times: number,
    work: () => Promise<unknown>,
    poll = 'Ignored',
  ): Promise<string[]> {
    requests = []
    await work()
    const names = requests.map((name) => (name === 'Poll' ? poll : name))
    const counts = Object.keys(PRICES).map((kind) => names.filter((name) => name.startsWith(kind)).length / times)
    const dollars = Object.values(PRICES).reduce((sum, price, index) => sum + price * counts[index], 0)
    return [title, ...counts.map(figure), dollars.toFixed(4)]
  }

  // Renewals, too, are counted only in the row for waiting.
  const agent = agentOn(newStore(3_600_000))
  const takeTurns = async (idOf: (turn: number) => string): Promise<void> => {
    for (let turn = 0; turn < TURNS; turn++) await agent.session(idOf(turn))(QUESTION)
  }
  await agent.session('long')(QUESTION)
  const rows = [
    await rowOf(`A turn with one side effect, over ${TURNS} in one session`, TURNS, () => takeTurns(() => 'long')),
    await rowOf('The next one, in a new process', 1, () => agentOn(newStore(3_600_000)).session('long')(QUESTION)),
    await rowOf('The first turn of a session', TURNS, () => takeTurns((turn) => `new-${turn}`)),
  ]
  const lease = await newStore().open('long')
  lease.inbox?.watch(() => {})
  rows.push(await rowOf('Each second that a turn runs', HOLD_SECONDS, () => sleep(HOLD_SECONDS * 1000), 'Get'))
  await lease.release()
  rows.push(await rowOf('`status()`', 1, () => agent.session('long').status()))
  rows.push(await rowOf('A page of 50 from `sessions()`', 1, () => agent.sessions()))
  printTable(['Requests', 'PUT', 'LIST', 'GET', 'DELETE', 'Dollars for 1,000'], rows)
} finally {
  await server.stop()
}
