// Type-checks all of examples/, and runs each examples/NAME.ts and examples/NAME/main.ts offline.
// Arguments pick examples by name: npm run check:examples -- order-support
import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import { report, root, runNode, selected, typeErrors } from './support/checks.js'

const files = selected(
  readdirSync(join(root, 'examples'), { recursive: true })
    .map((name) => `examples/${name}`)
    .filter((name) => /\.tsx?$/.test(name)),
)
const problems = typeErrors(files.map((file) => join(root, file))).flatMap((errors, index) =>
  errors.map(({ line, message }) => `${files[index]}:${line}: ${message}`),
)

const programs = files.filter((file) => /^examples\/([^/]+|[^/]+\/main)\.ts$/.test(file))
for (const program of programs) {
  const failure = await runNode(['--import', 'tsx', program], root)
  console.log(`${failure ? 'FAIL' : 'ok  '} ${program}`)
  if (failure) problems.push(`${program} ${failure}`)
}

report(`${files.length} files type-checked, ${programs.length} examples run`, problems)
