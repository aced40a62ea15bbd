import type { RoundState } from '../log/tasks.js'
import { answerOf, textOf } from '../protocol/messages.js'
import type { ToolDefinition } from '../protocol/model.js'

/** The text of the replies just before `rounds[index]` that the provider paused, and which that round continues. */
export function continuedText(rounds: readonly RoundState[], index: number): string {
  const previous = rounds[index - 1]
  if (previous?.reply.ending !== 'continue' || previous.calls.length) return ''
  const parts = previous.reply.content.filter((part) => part.type === 'text' && !part.commentary)
  return continuedText(rounds, index - 1) + textOf(parts)
}

/** The answer in the last round: with the parts that it continues, and without commentary. */
export function answerText(rounds: readonly RoundState[]): string {
  return continuedText(rounds, rounds.length - 1) + answerOf(rounds.at(-1)?.reply.content ?? [])
}

/** What chat templates put around a call: a tag, a keyword, a field for its arguments, or Python's parentheses. */
const CALL_SYNTAX =
  /(?<!`)(<[^\s<>]{0,20}(tool|function|invoke|python_tag)|\[TOOL_)|```tool_code|(^|\s)to=|(^|\n)Action:|["'](arg|param|input|action_input)\w{0,9}["'] ?:(?!\s{0,40}\{\s{0,40}"type": ?"object")|^\s{0,9}\[?[\w.-]{1,80}\((\w{1,80}=|[{)])/
/** A name that directly follows a tag or a label, and that no sentence continues from. */
const CALLED_NAME =
  /(?:[>\]]|tool_code|(?:name|tool|function|action|\bto|call)["']? ?[:=]|^)(?=[\s"'[]{0,20}(?:print\()?(?:(?:functions|tools|default_api)\.)?([\w-]{1,80})(?![\w-]| (?!json)[a-z]))/gi

/** The name of a tool that a reply tries to call in its text, which happens when a server does not parse calls. */
export function toolCalledAsText(text: string, tools: readonly ToolDefinition[]): string | undefined {
  if (!tools.length || !CALL_SYNTAX.test(text)) return undefined
  const names = Array.from(text.matchAll(CALLED_NAME), ([, name]) => name)
  return names.find((name) => tools.some((tool) => tool.name === name))
}
