// What context strategies cost and keep. Run it with `npm run bench -- context [--transcripts dir]`.
import { existsSync } from 'node:fs'
import { compareBills } from './context-bill.ts'
import { compareLoss } from './context-loss.ts'
import { compareRounds } from './context-rounds.ts'

function fail(problem: string): void {
  console.error(problem)
  process.exitCode = 1
}

const [transcripts] = process.argv.slice(2)
if (!transcripts)
  console.log('No --transcripts folder was given, so the loss on recorded conversations is not measured.\n')
else if (!existsSync(transcripts)) fail(`There is no folder ${transcripts}.`)
else if (!(await compareLoss(transcripts))) fail('The default lost over 15%, or hit the cache under 85% of the time.')

await compareRounds()
if (!(await compareBills()))
  fail("The default billed over 40% of Strands' bill, or hit the cache under 85% of the time.")
