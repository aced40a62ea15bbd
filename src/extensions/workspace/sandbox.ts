/** An existing file or folder under the root, which a command must not remove, rename or replace. */
export interface ProtectedPath {
  /** Its absolute path, with no link in it. */
  path: string
  /** What a command may do with its content. */
  access: 'none' | 'read' | 'write'
}

/** A shell command to run. */
export interface SandboxCommand {
  command: string
  /** The absolute path of the workspace, where the command starts. */
  root: string
  /** The command's environment. A sandbox may replace `HOME`, `PATH` and `TMPDIR`, and must add nothing of the host's. */
  env: Record<string, string>
  /** Paths to protect, such as `.env` and `.git/hooks`. A folder comes before what it holds. Default: none. */
  protectedPaths?: readonly ProtectedPath[]
  /** When it aborts, kill the command and everything that it started. */
  signal: AbortSignal
  /** Call it with the text of stdout and stderr as it arrives. */
  onOutput(text: string): void
}

/** Runs commands so that they write only under `root`, and see no home folder and no network. */
export interface Sandbox {
  /**
   * Resolves once the command and everything that it started have ended, also after an abort. `exitCode` is `null` if
   * the command was killed. It rejects only if the command could not be started.
   */
  run(command: SandboxCommand): Promise<{ exitCode: number | null }>
}
