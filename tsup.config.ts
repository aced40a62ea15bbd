import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { isBuiltin } from 'node:module'
import { basename, isAbsolute, join, resolve } from 'node:path'
import type { Plugin } from 'esbuild'
import { defineConfig, type Options } from 'tsup'

/** Packages that are built into dist. Dependencies and peers stay external. */
const BUNDLED = [
  // These ship as ES modules only, which Jest cannot load.
  'image-dimensions',
  'p-limit',
  'p-retry',
  'string-width',
  'wrap-ansi',
  // Installed, these take several times the space of the code that is used.
  '@cfworker/json-schema',
  '@streamparser/json',
  'eventsource-parser',
  'jsonc-parser',
  'yaml',
  'zod-to-json-schema',
]

const PACKAGE_FOLDER = /^.*node_modules[\\/](@[^\\/]+[\\/])?[^\\/]+/

const library = Object.fromEntries([
  ['index', 'src/index.ts'],
  ...readdirSync('src/entries').map((file) => [basename(file, '.ts'), `src/entries/${file}`]),
])

/** In ES modules, `imports` in package.json chooses between these files. CommonJS has Node's built in. */
const BY_RUNTIME = {
  'no-redirect': 'src/models/shared/no-redirect.ts',
  'no-redirect-portable': 'src/models/shared/no-redirect-portable.ts',
}

/**
 * esbuild makes a chunk for every set of entries that share a file, which would cut the core into dozens. When all
 * the other files import the whole core, it stays one. Temporal's sandbox must load none of it.
 */
const oneCoreChunk: Plugin = {
  name: 'one-core-chunk',
  async setup(build) {
    const { metafile } = await build.esbuild.build({
      entryPoints: ['src/index.ts', 'src/entries/temporal-workflow.ts', ...Object.values(BY_RUNTIME)],
      bundle: true,
      packages: 'external',
      outdir: 'dist',
      write: false,
      metafile: true,
    })
    // The added import emits no code, which esbuild warns of. It still decides the chunks.
    build.initialOptions.logOverride = { 'ignored-bare-import': 'silent' }
    const untouched = new Set(Object.keys(metafile.inputs).map((path) => resolve(path)))
    // The entries that `loopwright` re-exports would otherwise get chunks of their own.
    for (const entry of ['budget', 'summarize']) untouched.delete(resolve(`src/entries/${entry}.ts`))
    // So would the files that the core shares with a part of it that loads on demand.
    for (const { path, kind } of Object.values(metafile.inputs).flatMap(({ imports }) => imports)) {
      if (kind === 'dynamic-import') untouched.delete(resolve(path))
    }
    build.onLoad({ filter: /\.ts$/ }, ({ path }) => {
      if (untouched.has(path)) return undefined
      const core = JSON.stringify(resolve('src/index.ts'))
      return { loader: 'ts', contents: `${readFileSync(path, 'utf8')}\nimport ${core}` }
    })
  },
}

const chosenByRuntime: Plugin = {
  name: 'chosen-by-runtime',
  setup(build) {
    if (!('no-redirect' in (build.initialOptions.entryPoints ?? {}))) return
    build.onResolve({ filter: /^\.\/no-redirect\.js$/ }, () => ({ path: '#no-redirect', external: true }))
  },
}

const manifestIn = (folder: string) => JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'))

/** A package's licence file or, if it ships none, what its manifest says. */
function licenceIn(folder: string): string {
  const { name, version, license, author, repository } = manifestIn(folder)
  const file = readdirSync(folder).find((entry) => /^licen[cs]e/i.test(entry))
  const text = file ? readFileSync(join(folder, file), 'utf8') : `${license} licence, by ${author}: ${repository}\n`
  return `${name} ${version}\n\n${text}`
}

/** Builds in no package by accident, and ships the licence of each one that it does build in. */
const bundledPackages: Plugin = {
  name: 'bundled-packages',
  setup(build) {
    const folders = new Set<string>()
    build.onResolve({ filter: /^[^.]/ }, ({ path, importer }) => {
      const allowed = isAbsolute(path) || isBuiltin(path) || BUNDLED.includes(path)
      if (allowed || !importer.startsWith(resolve('src'))) return undefined
      return { errors: [{ text: `${path} is neither a dependency nor a peer in package.json.` }] }
    })
    build.onLoad({ filter: /node_modules/ }, ({ path }) => {
      const folder = PACKAGE_FOLDER.exec(path)?.[0]
      if (folder && folder !== process.cwd()) folders.add(folder)
      return undefined
    })
    build.onEnd(() => {
      mkdirSync('dist', { recursive: true })
      writeFileSync('dist/THIRD-PARTY-LICENSES.txt', [...folders].map(licenceIn).sort().join('\n---\n\n'))
    })
  },
}

/** Jest refuses `import()` in CommonJS. */
const requireOnDemand: NonNullable<Options['plugins']>[number] = {
  name: 'require-on-demand',
  renderChunk(code) {
    if (this.format !== 'cjs') return undefined
    return { code: code.replace(/\bimport\(("[^"]+")\)/g, 'Promise.resolve().then(() => require($1))') }
  },
}

export default defineConfig({
  entry: library,
  format: ['esm', 'cjs'],
  // Every install from git builds, so checking is left to `npm run typecheck`.
  dts: { compilerOptions: { noCheck: true } },
  target: 'es2022',
  clean: true,
  splitting: true,
  // This also has Rollup write the CommonJS. The default, Sucrase, would rewrite modern syntax into slower helpers.
  treeshake: true,
  noExternal: BUNDLED,
  removeNodeProtocol: false,
  esbuildOptions(options, { format }) {
    // yaml's export for Node is CommonJS, whose `require` of built-in modules would fail inside an ES module.
    options.alias = { yaml: resolve('node_modules/yaml', manifestIn('node_modules/yaml').exports['.'].default) }
    if (format === 'esm') options.entryPoints = { ...library, ...BY_RUNTIME, cli: 'src/cli/main.ts' }
  },
  esbuildPlugins: [oneCoreChunk, chosenByRuntime, bundledPackages],
  plugins: [requireOnDemand],
})
