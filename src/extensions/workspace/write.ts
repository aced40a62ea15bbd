import { relative, resolve } from 'node:path'
import { z } from 'zod/v4'
import { type Tool, type ToolContext, tool } from '../../index.js'
import { recoverWrite, STALE, writeAtomically } from './atomic-write.js'
import { refuseEnvFile } from './env-files.js'
import {
  inOrder,
  knownVersion,
  MAX_FILE_BYTES,
  rememberVersion,
  type Snapshot,
  STOP_GRACE_MS,
  takeSnapshot,
} from './files.js'
import { belongsToGit, HUSKY } from './git-hooks.js'
import { explainFileError, fileError, type Location, locate } from './paths.js'
import type { Permissions } from './protection.js'
import { pathInput } from './read.js'
import { replaceText } from './replace.js'
import { encodeExactly, encodingOf, lineEndingAt, UTF8, withLf } from './text.js'
import type { WorkspaceTool } from './tool-type.js'

const writeInput = z.object({ path: pathInput, content: z.string().describe('The whole text of the file.') })

const editInput = z.object({
  path: pathInput,
  oldText: z.string().min(1).describe('The exact text to replace, with enough around it to occur only once.'),
  newText: z.string().describe('The text to put in its place.'),
  replaceAll: z.boolean().optional().describe('Replace every occurrence.'),
})

/** Makes the `write_file` tool. */
export function writeFileTool(
  root: string,
  permissions: Permissions,
): WorkspaceTool<'write_file', z.infer<typeof writeInput>, string> {
  return tool({
    name: 'write_file',
    description:
      'Create a text file in the workspace, with its folders, or replace the whole of a file that you have read. ' +
      'To change part of a file, use edit_file.',
    input: writeInput,
    ...changingFile(root, permissions, ({ path, content }: z.infer<typeof writeInput>, file, wasRead) => {
      if (/[\\/]$/.test(path)) throw fileError(path, 'names a folder. Write a file in it, which creates the folder.')
      if (!file?.bytes.length) return encodeExactly(content, UTF8)
      const encoding = encodingOf(file.bytes) ?? UTF8
      const before = encoding.decode(file.bytes)
      const usesCrlf = lineEndingAt(before, 0) === '\r\n'
      const bytes = encodeExactly(usesCrlf ? withLf(content).replaceAll('\n', '\r\n') : content, encoding, before)
      if (wasRead || bytes.equals(file.bytes)) return bytes
      throw fileError(path, 'already exists, and you have not read it. Read it first, or use another path.')
    }),
  })
}

/** Makes the `edit_file` tool. */
export function editFileTool(
  root: string,
  permissions: Permissions,
): WorkspaceTool<'edit_file', z.infer<typeof editInput>, string> {
  return tool({
    name: 'edit_file',
    description:
      'Replace an exact piece of text in a file in the workspace. Several edits of one file apply in the order given.',
    input: editInput,
    ...changingFile(root, permissions, ({ path, ...replacement }: z.infer<typeof editInput>, file) => {
      if (!file) throw explainFileError(path, { code: 'ENOENT' })
      const encoding = encodingOf(file.bytes)
      if (!encoding) throw fileError(path, 'is a binary file, which cannot be edited as text.')
      const before = encoding.decode(file.bytes)
      return encodeExactly(replaceText(before, replacement), encoding, before)
    }),
  })
}

/** The behaviour that both tools share. `change` returns the new content of the file. */
function changingFile<Input extends { path: string }>(
  root: string,
  { allowEnvFiles, allowGitSettings }: Permissions,
  change: (input: Input, file: Snapshot | undefined, wasRead: boolean) => Buffer,
): Pick<Tool<Input, string>, 'execute' | 'recover' | 'sequential' | 'stopGraceMs'> {
  async function save(input: Input, location: Location, context: ToolContext): Promise<string> {
    const { path } = input
    // Git runs what its hooks and its configuration name, so a write there would get around the approval of commands.
    const folders = `${location.path}/${relative(root, resolve(root, path))}`.toLowerCase().split('/')
    if (!allowGitSettings && folders.includes('.git')) throw fileError(path, 'belongs to git. Use git itself.')
    if (!allowGitSettings && (folders.includes(HUSKY) || (await belongsToGit(root, location.absolute))))
      throw fileError(path, 'holds hooks or settings that git runs. Ask the user to make this change.')
    // Whether an edit matches would reveal the content.
    if (!allowEnvFiles) refuseEnvFile(path, location)
    const file = await takeSnapshot(location)
    const known = knownVersion(context, location)
    if (file && known && known !== file.version) throw fileError(path, STALE)
    // A rename would replace a read-only file too.
    if (file && !(file.stats.mode & 0o222)) throw fileError(path, 'is read-only. Tell the user.')

    const bytes = change(input, file, known !== undefined)
    if (bytes.length > MAX_FILE_BYTES) throw fileError(path, 'would be larger than 32 MB. Write smaller files.')
    return file?.bytes.equals(bytes) ? file.version : writeAtomically(location, file, bytes, context)
  }

  /** Runs a write, which returns the file's new version. */
  async function onFile(input: Input, context: ToolContext, write: (location: Location) => Promise<string>) {
    const location = locate(root, input.path)
    await inOrder(location, async () => {
      const version = await write(location)
      // An edit shows the model nothing of the rest of the file, so it does not count as reading it.
      if ('content' in input || knownVersion(context, location)) rememberVersion(context, location, version)
    })
    return `Saved ${location.path}.`
  }

  return {
    sequential: true,
    stopGraceMs: STOP_GRACE_MS,
    execute: (input, context) => onFile(input, context, (location) => save(input, location, context)),
    recover: (input, context) => onFile(input, context, (location) => recoverWrite(location, context)),
  }
}
