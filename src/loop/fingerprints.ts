import type { ModelRequest, ToolDefinition } from '../protocol/model.js'
import type { Fingerprints } from '../protocol/result.js'
import { WITHDRAW_TOOL } from '../runtime/turn.js'
import { memoize } from '../support/memo.js'
import { canonicalJson } from '../support/objects.js'
import { fingerprint } from '../support/text.js'

const MAX_KNOWN_PROMPTS = 16
const OCCASIONAL_TOOLS = ['read_result', WITHDRAW_TOOL]

const shortHash = (text: string): string => fingerprint(text).slice(-7)
const hashOfTool = memoize((definition: ToolDefinition) => shortHash(canonicalJson(definition)))

/** The order of the tools does not count, and neither do those that the loop offers only now and then. */
const hashOfTools = memoize((tools: readonly ToolDefinition[]) =>
  shortHash(String(tools.flatMap((one) => (OCCASIONAL_TOOLS.includes(one.name) ? [] : hashOfTool(one))).sort())),
)

const knownPromptsOf = memoize((_owner: object) => new Map<string, string>())

/** Hashes a request's system prompt and tools. The hashes of recent prompts are kept for as long as `owner` lives. */
export function fingerprintsOf(
  owner: object,
  { system = '', tools }: Pick<ModelRequest, 'system' | 'tools'>,
): Fingerprints {
  const known = knownPromptsOf(owner)
  let prompt = known.get(system)
  if (prompt === undefined) {
    if (known.size >= MAX_KNOWN_PROMPTS) known.clear()
    prompt = shortHash(system)
    known.set(system, prompt)
  }
  return { prompt, tools: hashOfTools(tools) }
}
