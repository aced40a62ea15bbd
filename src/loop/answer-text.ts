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

/** How chat templates write a call. Each captures the tool's name. */
const CALL_SYNTAX = [
  /["'](?:name|tool|tool_name|function|action)["']\s{0,9}:\s{0,9}["']([\w.-]{1,80})["']\s{0,9},\s{0,40}["'](?:arg|param|input|action_input)/g,
  /(?:<function=|<[\w:|｜]{0,20}invoke name="|<tool_call>|\[TOOL_CALLS\]|to=functions\.|tool▁sep｜>|<\|tool_call_begin\|>|<\|python_tag\|>|<\|?tool_call\|?>call:)\s{0,9}([\w.-]{1,80})/g,
  /(?:<tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>|<function_call>)[^<]{0,400}?"name"\s{0,9}:\s{0,9}"([\w.-]{1,80})"/g,
  /(?:^\s{0,9}\[?|```tool_code\s{1,9}(?:print\()?)([\w.-]{1,80})\((?:\w{1,80}=|[{)])/g,
]

/** The name of a tool that a reply tries to call in its text, which happens when a server does not parse calls. */
export function toolCalledAsText(text: string, tools: readonly ToolDefinition[]): string | undefined {
  if (!tools.length || !/[<{([]/.test(text)) return undefined
  for (const syntax of CALL_SYNTAX) {
    for (const [, written = ''] of text.matchAll(syntax)) {
      const name = written.slice(written.lastIndexOf('.') + 1)
      if (tools.some((tool) => tool.name === name)) return name
    }
  }
  return undefined
}
