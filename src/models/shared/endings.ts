import type { ModelEnding } from '../../protocol/model.js'

/** Servers spell one reason in many ways, so most rows match a word in it. The first row that matches wins. */
const ENDINGS: [ModelEnding | 'broken', RegExp][] = [
  ['complete', /^(stop|end_turn|stop_sequence|tool[_-](calls?|use)|function_call|completed|eos(_token)?)$/i],
  ['continue', /^(pause_turn|compaction)$/i],
  ['overflow', /context_(window|length)|^model_length$/i],
  ['broken', /malformed|error|failed|abort|cancel|interrupted|unexpected_tool|insufficient_system|missing_thought/i],
  [
    'refused',
    /refusal|content[_-]filter|guardrail|safety|recitation|prohibited|sensitive|blocklist|spii|armor|^(language$|escalation$|pup_)/i,
  ],
  ['truncated', /length|limit|^max_|too_many|truncat|incomplete|timeout|deadline|repetition|steered|(^|_)other$/i],
]

/** Maps a provider's finish reason to a `ModelEnding`. */
export const endingOf = (reason: string): ModelEnding | 'broken' =>
  ENDINGS.find(([, pattern]) => pattern.test(reason))?.[0] ?? 'unknown'
