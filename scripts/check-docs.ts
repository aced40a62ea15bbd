// Type-checks every ```ts block of the manual as a module of its own, runs those that are not fenced ```ts no-run,
// and follows every relative link. Arguments pick pages by name: npm run check:docs -- tools models
import { mkdirSync, readdirSync, writeFileSync } from 'node:fs'
import { dirname, join, resolve } from 'node:path'
import { build } from 'esbuild'
import pLimit from 'p-limit'
import { report, root, runNode, scratchFolder, selected, typeErrors } from './support/checks.js'
import { brokenLinks, codeBlocks } from './support/markdown.js'

const pages = selected(
  [...readdirSync('.'), ...readdirSync('docs', { recursive: true }).map((name) => `docs/${name}`)].filter((name) =>
    name.endsWith('.md'),
  ),
)
const scratch = scratchFolder()
const blocks = pages
  .flatMap((page) => codeBlocks(page).map((block) => ({ page, ...block })))
  .map((block, index) => ({ ...block, file: join(scratch, String(index), 'block.ts') }))
for (const { file, code } of blocks) {
  mkdirSync(dirname(file))
  writeFileSync(file, code)
}

const problems = pages.flatMap((page) =>
  brokenLinks(resolve(page)).map(({ line, link }) => `${page}:${line}: the link to ${link} leads nowhere`),
)

// `tsc --init` turns this option on, so new projects have it.
const errors = typeErrors(
  blocks.map(({ file }) => file),
  { exactOptionalPropertyTypes: true },
)
for (const [index, { page, line }] of blocks.entries()) {
  for (const error of errors[index] ?? []) problems.push(`${page}:${line + error.line}: ${error.message}`)
}

// A bundle starts several times faster than the source does under a loader.
const runnable = blocks.filter((block, index) => block.runs && errors[index]?.length === 0)
await pLimit(2).map(runnable, async ({ page, line, file }) => {
  const outfile = file.replace(/ts$/, 'mjs')
  await build({
    entryPoints: [file],
    outfile,
    bundle: true,
    format: 'esm',
    platform: 'node',
    target: 'node20',
    packages: 'external',
    tsconfig: join(root, 'tsconfig.json'),
  })
  const failure = await runNode([outfile], dirname(file))
  if (failure) problems.push(`${page}:${line}: the block ${failure}`)
})

report(`${pages.length} pages, ${blocks.length} blocks type-checked, ${runnable.length} run`, problems)
