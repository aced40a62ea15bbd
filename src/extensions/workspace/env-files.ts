import { statSync } from 'node:fs'
import { basename } from 'node:path'
import { fileError, type Location } from './paths.js'

const ENV_NAME = /^\.env(rc)?($|[._~-])|\.env$/i
const EXAMPLE_NAME = /(^|[._-])(example|sample|template|dist)($|[._-])/i

/** Whether a file's name marks it as an example, which holds no secrets. */
export const isExample = (path: string): boolean => EXAMPLE_NAME.test(basename(path))

/** Whether a file's name is one under which projects keep secrets, such as `.env.local`. */
export const isEnvFile = (path: string): boolean => ENV_NAME.test(basename(path)) && !isExample(path)

/** Throws if the model's `path`, or the file that it links to, is an env file. */
export function refuseEnvFile(path: string, { absolute }: Location): void {
  if (!isEnvFile(path) && !isEnvFile(absolute)) return
  // Python's virtual environments are often in a folder named `.env`.
  if (statSync(absolute, { throwIfNoEntry: false })?.isDirectory()) return
  throw fileError(path, 'may hold secrets, so it is closed to you (allowEnvFiles is off). Ask the user instead.')
}
