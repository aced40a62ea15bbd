import { realpathSync, statSync } from 'node:fs'
import { AgentError, checkOptions, optionRules as is, type OptionRules } from '../../index.js'
import { readFileTool } from './read.js'
import { findFilesTool, searchFilesTool } from './search.js'
import { type ShellOptions, shellTool } from './shell.js'
import { editFileTool, writeFileTool } from './write.js'

/** Options of `workspace`. */
export interface WorkspaceOptions<Deps = unknown> extends ShellOptions<Deps> {
  /** The folder that the agent works in. It must exist. A relative path starts at the current directory. */
  root: string
}

const FILE_TOOLS = [readFileTool, writeFileTool, editFileTool, findFilesTool, searchFilesTool] as const

/** A folder that an agent can work in. */
export interface Workspace<Deps = unknown> {
  /** `read_file`, `write_file`, `edit_file`, `find_files`, `search_files` and `shell`. */
  tools: ReturnType<(typeof FILE_TOOLS)[number] | typeof shellTool<Deps>>[]
}

const RULES: OptionRules<WorkspaceOptions> = {
  root: is.required(is.text),
  sandbox: is.withMethods('a sandbox, such as bubblewrap()', 'run'),
  needsApproval: is.booleanOrFunction,
  env: is.rule(
    'an object whose values are strings',
    (value) => is.object.test(value) && Object.values(value as object).every(is.string.test),
  ),
  commandTimeoutMs: is.positive,
  allowEnvFiles: is.boolean,
  allowGitSettings: is.boolean,
}

/**
 * Tools to read, edit and search the files under `root`, and to run commands there. The file tools accept no path that
 * leads outside `root`. With no `sandbox`, each command needs approval.
 */
export function workspace<Deps = unknown>(options: WorkspaceOptions<Deps>): Workspace<Deps> {
  checkOptions('workspace()', options, RULES)
  const root = realFolder(options.root)
  return { tools: [...FILE_TOOLS.map((makeTool) => makeTool(root, options)), shellTool(root, options)] }
}

function realFolder(path: string): string {
  let cause: unknown
  try {
    if (statSync(path).isDirectory()) return realpathSync.native(path)
  } catch (error) {
    cause = error
  }
  const message = `workspace(): the root ${JSON.stringify(path)} is not a folder. Create it, or correct the path.`
  throw new AgentError('invalid_config', message, { cause })
}
