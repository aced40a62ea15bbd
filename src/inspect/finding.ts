/** A likely problem, with its evidence and its fix. */
export interface Finding<Code extends string = string> {
  /** A stable code to filter on. */
  code: Code
  /** What was found, and where. */
  message: string
  fix: string
  /** The tool that it is about. */
  tool?: string
}
