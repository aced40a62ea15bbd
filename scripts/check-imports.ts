// Fails if an import in src/ points outward or forms a cycle, or if
// `loopwright` itself would load a Node module or a provider's SDK.
import { readdirSync, readFileSync } from 'node:fs'
import { report } from './support/checks.js'
import { importProblems } from './support/imports.js'

const paths = readdirSync('src', { recursive: true, encoding: 'utf8' })
  .map((path) => path.replaceAll('\\', '/'))
  .filter((path) => path.endsWith('.ts'))
const sources = Object.fromEntries(paths.map((path) => [path, readFileSync(`src/${path}`, 'utf8')]))

report(`Imports of ${paths.length} files`, importProblems(sources))
