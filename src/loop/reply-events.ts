import { endedByProvider, newSourcesOf, providerCallsOf, startedByProvider } from '../log/provider-calls.js'
import type { ModelReplied } from '../protocol/entries.js'
import type { JsonSchema } from '../protocol/json.js'
import type { AssistantMessage, ProviderCallPart, ProviderResultPart } from '../protocol/messages.js'
import type { ToolCall } from '../protocol/result.js'
import { attemptKey, type Draft, textPartsOf } from '../runtime/events.js'
import type { Run } from '../runtime/run.js'
import { memoize } from '../support/memo.js'
import { isRecord } from '../support/objects.js'
import { TextBuilder } from '../support/text-builder.js'
import { isWrapper, WRAPPER_KEY } from '../tools/object-root.js'
import { continuedText } from './answer-text.js'
import type { Answer } from './attempts.js'
import type { PartialOutput } from './partial-output.js'

/** Loads the parser behind `outputDelta`, if the run has a typed output and someone listens. */
export function loadOutputParser(run: Run): Promise<typeof PartialOutput> | undefined {
  if (!run.output || !run.wants('outputDelta')) return undefined
  return import('./partial-output.js').then((module) => module.PartialOutput)
}

const reportedMediaOf = memoize((_run: Run) => new Set<string>())

/** Warns of the files that a model did not get. Later rounds leave out the same ones, so each is reported once a run. */
export function warnOfOmittedMedia(run: Run, { model, response }: Answer): void {
  const reported = reportedMediaOf(run)
  for (const file of response.omittedMedia ?? []) {
    const message = `${model.id} got a note in place of a file: ${file}.`
    if (!reported.has(message)) run.warn('media_omitted', message)
    reported.add(message)
  }
}

/** Emits the events of one reply as it streams: its text, its typed output, the provider's own tools and its sources. */
export class ReplyEvents {
  readonly #run: Run
  readonly #Parser?: typeof PartialOutput
  #parser?: PartialOutput
  /** What has streamed in this attempt. */
  #draft?: Draft
  #wasListened = false
  /** The provider's calls that were announced in this attempt, in their latest state. */
  #calls?: Map<string, ToolCall>

  readonly #isWrapped: boolean

  constructor(run: Run, outputSchema: JsonSchema | undefined, Parser: typeof PartialOutput | undefined) {
    this.#isWrapped = isWrapper(outputSchema)
    this.#run = run
    this.#Parser = Parser
  }

  /** The part of an unfinished reply that listeners have received, if any. */
  get delivered(): AssistantMessage | undefined {
    const wasRead = this.#wasListened || this.#run.open.watched
    if (!wasRead || !this.streamed?.trim()) return undefined
    return { role: 'assistant', content: textPartsOf(this.#draft as Draft) }
  }

  /** The text that has streamed in this attempt. */
  get streamed(): string | undefined {
    return this.#draft?.text.toString()
  }

  /** Begins an attempt. Call it just before `modelStart` or `modelRetry` is emitted. */
  begin(round: number, model: string): void {
    const attempt = attemptKey(this.#run.state)
    this.#draft = { attempt, round, model, text: new TextBuilder(), reasoning: new TextBuilder(), parts: [] }
    if (!this.#run.parent) this.#run.open.draft = this.#draft
  }

  reasoning(text: string): void {
    this.#draft?.reasoning.add(text)
    if (this.#run.wants('reasoningDelta')) this.#run.emitDelta('reasoningDelta', text)
  }

  text(text: string, commentary?: true): void {
    const run = this.#run
    const isWanted = run.wants('textDelta')
    this.#wasListened ||= isWanted
    const draft = this.#draft
    if (draft && (!draft.parts.length || draft.parts.at(-1)?.commentary !== commentary))
      draft.parts.push({ start: draft.text.length, ...(commentary && { commentary }) })
    draft?.text.add(text)
    if (isWanted) run.emitDelta('textDelta', text, commentary)
    if (!this.#Parser || commentary) return
    const earlier = this.#parser ? '' : continuedText(run.state.rounds, run.state.rounds.length)
    this.#parser ??= new this.#Parser()
    let partial = this.#parser.write(earlier + text)
    if (this.#isWrapped && isRecord(partial)) partial = partial[WRAPPER_KEY]
    if (partial !== undefined) run.emit({ type: 'outputDelta', partial })
  }

  providerTool(part: ProviderCallPart | ProviderResultPart, round: number): void {
    const run = this.#run
    this.#calls ??= new Map()
    if (part.type === 'providerCall') {
      if (this.#calls.has(part.id)) return
      this.#calls.set(part.id, startedByProvider(part, round, Date.now()))
      run.emit({ type: 'toolStart', call: startedByProvider(part, round, Date.now()) })
      return
    }
    const started =
      this.#calls.get(part.callId) ?? providerCallsOf(repliesOf(run), false).findLast(({ id }) => id === part.callId)
    if (started?.status !== 'pending') return
    const call = endedByProvider(started, part)
    this.#calls.set(call.id, { ...call })
    run.emit({ type: 'toolEnd', call })
  }

  /** Emits what the model did not stream. Call it just before the reply is recorded. */
  finish(reply: ModelReplied, round: number): void {
    const run = this.#run
    for (const part of reply.content) {
      if (part.type === 'providerCall' || part.type === 'providerResult') this.providerTool(part, round)
    }
    if (run.wants('source')) {
      for (const source of newSourcesOf(reply, run.state.cited).values()) run.emit({ type: 'source', ...source })
    }
    this.#draft = this.#calls = undefined
  }

  /** Forgets an attempt that brought no reply, and ends the provider's calls that it left open. */
  discard(): void {
    for (const call of this.#calls?.values() ?? []) {
      if (call.status === 'pending') this.#run.emit({ type: 'toolEnd', call: endedByProvider(call) })
    }
    this.#draft = this.#parser = this.#calls = undefined
  }
}

const repliesOf = (run: Run): ModelReplied[] => run.state.rounds.map(({ reply }) => reply)
