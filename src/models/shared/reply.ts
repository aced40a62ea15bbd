import { ModelError } from '../../protocol/errors.js'
import type {
  AssistantPart,
  ProviderCallPart,
  ProviderResultPart,
  ReasoningPart,
  Source,
  TextPart,
} from '../../protocol/messages.js'
import type { ModelDelta, ModelEnding, ModelIO, ModelRequest, ModelResponse } from '../../protocol/model.js'
import { type Usage, usageOf } from '../../protocol/usage.js'
import { TextBuilder } from '../../support/text-builder.js'
import { AnswerStart } from './answer-start.js'
import { isBlank, legalName } from './content.js'
import { endingOf } from './endings.js'
import { mergeCopies, type OpenCall, toPart } from './open-call.js'
import { REPLY_LIMITS } from './reply-limits.js'
import { FirstText, type ThinkTemplate } from './think-tags.js'

const SOURCE_URL = /^(https?|s3|gs):\/\//i

/** A source as a provider reported it, not yet checked. */
export type ReportedSource = { [Field in keyof Source]: unknown }

/** A part of a reply that is still arriving. */
export type Block = TextPart | ReasoningPart | OpenCall

const isNamedInText = (block: Block): boolean =>
  block.type !== 'call' || (typeof block.id === 'string' && typeof block.name === 'string')

const isCall = (block: Block): block is OpenCall => block.type === 'call'
const isReasoning = ({ type }: { type: string }): boolean => type === 'reasoning'

const ANNOUNCES_CALL = /^(tool|function)/i

/**
 * Whether a reply that announced a call is unusable. Some gateways announce one with every answer, so text counts as the
 * answer if no call was possible, or if the loop will check it against an output schema.
 */
function lostItsCall(content: readonly AssistantPart[], { tools, toolChoice, outputSchema }: ModelRequest): boolean {
  const textIsAnswer = tools.length === 0 || toolChoice === 'none' || !!outputSchema
  return content.every(({ type }) => type === 'reasoning' || (type === 'text' && !textIsAnswer))
}

const NOT_TEXT = 'held something other than text where text belongs'
/** The providers' own tools that only read, or that work in a sandbox. */
const HARMLESS_TOOL = /search|fetch|grounding|url_context|maps|image_generation|advisor|code_(execution|interpreter)/i
const ACTIVITY: ModelDelta = { type: 'activity' }
const KEEP_ALIVE: ModelDelta = { type: 'keepAlive' }

const isCount = (count: unknown): boolean => Number.isFinite(count) && (count as number) >= 0

/** Collects one streamed reply within the limits, and reports its progress. */
export class Reply {
  /** The provider's finish reason. */
  finishReason?: string
  /** Set when `finishReason` alone does not determine the ending. */
  ending?: ModelEnding | 'broken'
  /** The request's output limit, where the server cannot be trusted to say that the reply reached it. */
  outputLimit?: unknown
  /** The protocol's last event has come, so there is no need to wait for the connection. */
  done = false
  /** It has failed, and only an event with the cause may still come. */
  awaitsCause = false
  /** It continues a reply that the provider paused, so its text does not begin the answer. */
  continues = false
  readonly #blocks: Block[] = []
  /** The text of each block, which it gets only when the reply is finished. */
  readonly #texts = new Map<TextPart | ReasoningPart, TextBuilder>()
  #usage?: Usage
  #characters = 0
  #calls = 0
  #bytes = 0
  #ranTool = false
  /** The characters and blocks that had arrived when progress was last reported. */
  #reported = 0
  /** The first text block, which may begin with reasoning in tags. */
  #firstText?: FirstText
  readonly #answerStart = new AnswerStart(() => !this.continues && this.#blocks.some(isReasoning))
  /** The parts that stand for a block of the provider's own tools. */
  #providerParts?: Map<Block, AssistantPart[]>
  /** Sources that belong to no particular block. They go on the last text. */
  #sources?: Source[]

  constructor(
    readonly modelId: string,
    readonly io: ModelIO,
    readonly template?: ThinkTemplate,
    readonly repeatableHostedMcp = false,
  ) {}

  get usage(): Usage | undefined {
    return this.#usage
  }

  /** Invalid counts become 0, since they would defeat the token and cost limits. */
  set usage(counts: Partial<Usage>) {
    const usage = usageOf(counts)
    for (const name of Object.keys(usage) as (keyof Usage)[]) if (!isCount(usage[name])) usage[name] = 0
    this.#usage = usageOf(usage)
  }

  /** Whether nothing shows that the provider has begun to work on the request. */
  get isEmpty(): boolean {
    return this.#blocks.length === 0 && !this.#usage && !this.#ranTool
  }

  /** Notes that some bytes were read. If they added nothing to the reply, as with a ping, they only keep it alive. */
  received(bytes: number): void {
    this.#bytes += bytes
    if (this.#bytes > REPLY_LIMITS.streamBytes) throw this.tooLarge('streamBytes', 'bytes')
    const progress = this.#characters + this.#blocks.length
    this.io.emit(progress > this.#reported ? ACTIVITY : KEEP_ALIVE)
    this.#reported = progress
  }

  /** Counts characters that are kept, such as those of a signature. */
  count(characters: number): void {
    this.#characters += characters
    if (this.#characters > REPLY_LIMITS.characters) throw this.tooLarge('characters', 'characters')
  }

  open(type: 'text' | 'reasoning'): TextPart | ReasoningPart {
    return this.#add({ type, text: '' })
  }

  openCall(id: string | null | undefined, name: string | null | undefined): OpenCall {
    if (++this.#calls > REPLY_LIMITS.calls) throw this.tooLarge('calls', 'tool calls')
    const call: OpenCall = { type: 'call', id: String(id ?? ''), name: String(name ?? ''), arguments: '' }
    this.count(call.id.length + call.name.length)
    return this.#add(call)
  }

  /** Adds to a block's text, or to a call's arguments. */
  write(block: Block, text: string | null | undefined): void {
    if (!text) return
    if (typeof text !== 'string') throw this.broken(NOT_TEXT)
    this.count(text.length)
    if (block.type !== 'call') {
      if (!this.#texts.get(block)?.add(text)) this.#texts.set(block, new TextBuilder().add(text))
      this.#report(block, text)
      return
    }
    block.arguments += text
    if (block.arguments.length > REPLY_LIMITS.argumentCharacters) {
      throw this.tooLarge('argumentCharacters', "characters in one call's arguments")
    }
  }

  /** Replaces what has been written to a block. It reports no progress. */
  overwrite(block: Block, text: string): void {
    this.count(text.length)
    if (block.type === 'call') block.arguments = text
    else this.#texts.set(block, new TextBuilder().add(text))
  }

  /** What has been written to a block so far. */
  written(block: Block): string {
    return block.type === 'call' ? block.arguments : String(this.#texts.get(block) ?? '')
  }

  /** Removes a call, so that it never runs. Any other block stays, but is not sent back to the provider. */
  withdraw(block: Block): void {
    if (block.type === 'call') this.#blocks.splice(this.#blocks.indexOf(block), 1)
    else for (const part of this.#providerParts?.get(block) ?? [block]) delete part.providerData
  }

  /** Notes that the provider has begun to run a tool. Unless that is safe to run twice, the attempt is not retried. */
  beginProviderCall(name: unknown, isMcp: boolean): void {
    this.#ranTool = true
    if (isMcp ? this.repeatableHostedMcp : HARMLESS_TOOL.test(String(name))) return
    this.io.emit({ type: 'activity', sideEffect: legalName(String(name)) })
  }

  /** Turns a block into a provider tool call, its result, or both. */
  resolve(block: Block, parts: (ProviderCallPart | ProviderResultPart)[]): void {
    this.#providerParts = (this.#providerParts ?? new Map()).set(block, parts)
    for (const part of parts) this.io.emit({ type: 'providerTool', part })
  }

  /** Adds a source to a text block, or else to the reply's last text. Fields that are not text are ignored. */
  cite(fields: ReportedSource, block?: Block): void {
    const known = Object.entries(fields).filter(([, value]) => value && typeof value === 'string')
    const source: Source = Object.fromEntries(known)
    // Applications turn this into a link, so a scheme such as `javascript:` must not get through.
    if (source.url && !SOURCE_URL.test(source.url)) delete source.url
    if (Object.keys(source).length === 0) return
    this.count(JSON.stringify(source).length)
    const list = (block?.type === 'text' ? block.sources : this.#sources) ?? []
    list.push(source)
    if (block?.type === 'text') block.sources = list
    else this.#sources = list
  }

  /** Returns the complete reply to `request`. Throws if the stream ended without a finish reason. */
  finish(request: ModelRequest): ModelResponse {
    const { finishReason, usage } = this
    if (!finishReason) throw this.broken('ended before it was complete')
    if (typeof finishReason !== 'string' || !this.#blocks.every(isNamedInText)) throw this.broken(NOT_TEXT)
    const ending = this.#hidesTruncation(finishReason) ? 'truncated' : (this.ending ?? endingOf(finishReason))
    if (ending === 'broken') throw this.broken(`ended with "${finishReason.slice(0, 100)}"`)
    if (this.#calls > 1) for (const copy of mergeCopies(this.#blocks.filter(isCall))) this.withdraw(copy)
    // A server that sends reasoning in a field of its own leaves none in the text of later replies.
    if (this.#blocks.some(isReasoning)) this.template?.observe(false)
    for (const [block, text] of this.#texts) block.text = String(text)
    this.#firstText?.reader.end(this.#isCutOff(this.#firstText.block, ending))
    const rest = this.#answerStart.end()
    if (rest) this.io.emit({ type: 'text', text: rest })
    const content = this.#answerStart.trim(this.#blocks.flatMap((block) => this.#partsOf(block, ending)))
    if (ending === 'complete' && ANNOUNCES_CALL.test(finishReason) && lostItsCall(content, request)) {
      throw this.broken("announced a tool call, but held none. Check that the server parses this model's tool calls")
    }
    const lastText = content.findLast((part) => part.type === 'text')
    if (this.#sources && lastText) lastText.sources = [...(lastText.sources ?? []), ...this.#sources]
    else if (this.#sources) content.push({ type: 'text', text: '', sources: this.#sources })
    // Some servers say that the output limit was reached when the prompt left no room for a single token.
    const noRoom = ending === 'truncated' && this.#blocks.length === 0 && usage?.inputTokens && !usage.outputTokens
    return { content, ending: noRoom ? 'overflow' : ending, finishReason, usage }
  }

  /** Builds the retryable error for an unusable reply. */
  broken(problem: string, cause?: unknown): ModelError {
    return new ModelError('broken_reply', `The reply of ${this.modelId} ${problem}.`, { cause, usage: this.usage })
  }

  tooLarge(limit: keyof typeof REPLY_LIMITS, unit: string): ModelError {
    const message = `The reply of ${this.modelId} passed the limit of ${REPLY_LIMITS[limit].toLocaleString('en')} ${unit}.`
    return new ModelError('reply_too_large', message, {
      fix: 'Set maxOutputTokens, or ask for less at once.',
      usage: this.usage,
    })
  }

  #report(block: TextPart | ReasoningPart, text: string): void {
    if (block.type === 'text' && !this.#firstText) {
      const template = this.#blocks.some(isReasoning) ? undefined : this.template
      this.#firstText = new FirstText(block, this.modelId, template, (type, text) => this.#emit(type, text, block))
    }
    if (block === this.#firstText?.block) this.#firstText.reader.write(text)
    else {
      if (block.type === 'text') this.#firstText?.reader.end()
      this.#emit(block.type, text, block)
    }
  }

  #emit(type: 'text' | 'reasoning', delta: string, block: TextPart | ReasoningPart): void {
    const text = type === 'text' ? this.#answerStart.write(delta) : delta
    if (text) this.io.emit(type === 'text' && 'commentary' in block ? { type, text, commentary: true } : { type, text })
  }

  /**
   * vLLM reports a call that the output limit cut off as `tool_calls`, perhaps with `{}` for its arguments, and llama.cpp
   * reports every reply on the Responses API as `completed`. Only the token count shows what happened.
   */
  #hidesTruncation(finishReason: string): boolean {
    const reachedLimit = this.outputLimit !== undefined && this.#usage?.outputTokens === this.outputLimit
    return (
      reachedLimit && this.ending !== 'refused' && (finishReason === 'completed' || ANNOUNCES_CALL.test(finishReason))
    )
  }

  #isCutOff(block: Block, ending: ModelEnding): boolean {
    return (ending === 'truncated' || ending === 'overflow') && block === this.#blocks.at(-1)
  }

  #partsOf(block: Block, ending: ModelEnding): AssistantPart[] {
    if (block.type === 'call') {
      const cutOff = this.#isCutOff(block, ending)
      const part = toPart(block, !cutOff)
      if (cutOff && isBlank(block.arguments)) part.unparsedInput = block.arguments
      return [part]
    }
    if (block === this.#firstText?.block) return this.#firstText.split(this.#isCutOff(block, ending))
    const isKept = block.text || (block.type === 'reasoning' ? block.providerData : block.sources)
    return this.#providerParts?.get(block) ?? (isKept ? [block] : [])
  }

  #add<Added extends Block>(block: Added): Added {
    if (this.#blocks.push(block) > REPLY_LIMITS.blocks) throw this.tooLarge('blocks', 'blocks')
    return block
  }
}
