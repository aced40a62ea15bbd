// A child process starts several times faster from a bundle than from the source under tsx.
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { build } from 'esbuild'
import { afterAll } from 'vitest'

const ROOT = join(import.meta.dirname, '../..')

/** Call this at the top of a test file. Its functions return the path of a bundle that lasts until the file's end. */
export function bundler() {
  const folders: string[] = []
  afterAll(() => {
    for (const folder of folders) rmSync(folder, { recursive: true })
  })

  /** It is inside the checkout, where a bundle finds the packages that it imports. */
  function newFolder(): string {
    mkdirSync(join(ROOT, '.cache'), { recursive: true })
    const folder = mkdtempSync(join(ROOT, '.cache', 'bundle-'))
    folders.push(folder)
    return folder
  }

  async function file(path: string): Promise<string> {
    const outdir = newFolder()
    await build({
      entryPoints: { main: path },
      outdir,
      outExtension: { '.js': '.mjs' },
      tsconfig: join(ROOT, 'tsconfig.json'),
      bundle: true,
      splitting: true,
      format: 'esm',
      platform: 'node',
      packages: 'external',
    })
    return join(outdir, 'main.mjs')
  }

  /** `source` imports the library as an application does, from `loopwright`. */
  function program(source: string): Promise<string> {
    const path = join(newFolder(), 'program.mjs')
    writeFileSync(path, source)
    return file(path)
  }

  return { file, program }
}
