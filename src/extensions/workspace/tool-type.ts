import type { NamedCall, NamedTool, Stored } from '../../index.js'

/** A tool of the workspace. Its name narrows the input and the output of its calls. */
export type WorkspaceTool<Name extends string, Input, Output, Deps = unknown> = NamedTool<
  Input,
  Output,
  Deps,
  NamedCall<Name, Stored<Input>, Stored<Output>>
>
