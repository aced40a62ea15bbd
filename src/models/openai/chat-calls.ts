import type { JsonObject } from '../../protocol/json.js'
import { jsonOrText } from '../../support/text.js'
import { isBlank } from '../shared/content.js'
import type { OpenCall } from '../shared/open-call.js'
import type { Reply } from '../shared/reply.js'

/** A fragment of a tool call. Compatible servers leave out, repeat or reuse any of its fields. */
export interface CallDelta {
  index?: number | null
  id?: string | null
  function?: { name?: string | null; arguments?: string | object | null } | null
  extra_content?: JsonObject
}

interface Slot {
  call: OpenCall
  index?: number
  progress: Progress
  /** The name came again since the last fragment, which may be the start of another call to the same tool. */
  renamed: boolean
  /** How many fragments in a row have repeated the previous one and added to it, and the last of them. */
  growth?: { count: number; last: string }
}

/** After this many fragments that each repeat the previous one, a server is taken to send all the arguments each time. */
const CUMULATIVE_AFTER = 4

/** Tracks whether the brackets of streaming JSON have closed, reading each character once. */
class Progress {
  isWhole = false
  #depth = 0
  #quoted = false
  #escaped = false

  read(text: string): void {
    for (let index = 0; index < text.length; index++) {
      const character = text[index]
      if (this.#escaped) this.#escaped = false
      else if (character === '"') this.#quoted = !this.#quoted
      else if (this.#quoted) this.#escaped = character === '\\'
      else if (character === '{' || character === '[') this.#nest(1)
      else if (character === '}' || character === ']') this.#nest(-1)
    }
  }

  #nest(step: number): void {
    this.#depth += step
    this.isWhole = this.#depth === 0
  }
}

/** Some servers end by repeating a whole call, perhaps with different spacing or quoting. It must not run twice. */
function repeats({ call, progress, renamed }: Slot, id: string, name: string, text: string): boolean {
  const same = id ? id === call.id && (!name || name === call.name) : !name && !renamed
  if (!same || !progress.isWhole || text.length * 2 < call.arguments.length) return false
  const value = jsonOrText(text)
  const again = typeof value === 'string' ? jsonOrText(value) : value
  return JSON.stringify(again) === JSON.stringify(jsonOrText(call.arguments))
}

/** Assembles the fragments of a Chat Completions stream into tool calls. */
export class CallAssembler {
  readonly #reply: Reply
  readonly #byId = new Map<string, Slot>()
  readonly #byIndex = new Map<number, Slot>()
  #last?: Slot

  constructor(reply: Reply) {
    this.#reply = reply
  }

  add(delta: CallDelta): void {
    const id = delta.id || ''
    const index = delta.index ?? undefined
    const name = delta.function?.name || ''
    const given = delta.function?.arguments ?? ''
    const text = typeof given === 'string' ? given : JSON.stringify(given)
    let slot = this.#find(id, index, name, text)
    if (!slot && !id && !name && !text) return
    if (slot && repeats(slot, id, name, text)) return
    if (!slot || this.#startsAnother(slot, id, name, text)) slot = this.#open(id, index, name || slot?.call.name)
    else this.#rename(slot, id, name)
    if (delta.extra_content) {
      this.#reply.count(JSON.stringify(delta.extra_content).length)
      slot.call.providerData = { chat: { extra: delta.extra_content } }
    }
    // Some servers send `{}` as a placeholder before the real arguments.
    if (slot.call.arguments === '{}' && text.startsWith('{')) slot.call.arguments = ''
    const added = this.#newPart(slot, text)
    this.#reply.write(slot.call, added)
    slot.progress.read(added)
    if (!isBlank(text)) slot.renamed = false
  }

  /**
   * Returns the new part of a call's arguments. Both interpretations are kept until it is clear whether fragments are
   * cumulative.
   */
  #newPart(slot: Slot, text: string): string {
    const { call, growth } = slot
    if (!text) return text
    if (!call.arguments) slot.growth = { count: 0, last: text }
    else if (!growth || !text.startsWith(growth.last)) slot.growth = call.snapshot = undefined
    else {
      const { last } = growth
      slot.growth = { count: growth.count + Number(text !== last), last: text }
      call.snapshot = text
      if (growth.count >= CUMULATIVE_AFTER) return text.slice(last.length)
      if (slot.growth.count < CUMULATIVE_AFTER) return text
      call.arguments = ''
      slot.progress = new Progress()
    }
    return text
  }

  #find(id: string, index: number | undefined, name: string, text: string): Slot | undefined {
    const known = this.#byId.get(id)
    if (index === undefined) return known ?? this.#last
    if (known?.index === index) return known
    const indexed = this.#byIndex.get(index)
    if (indexed || name) return indexed
    const last = this.#last
    if (id || !last || last.progress.isWhole) return known
    // Some servers number a call's arguments differently from its name. If two calls lack theirs, a guess could swap them.
    const lacksArguments = ({ call }: Slot): boolean => !call.arguments
    if (text && lacksArguments(last) && [...this.#byIndex.values()].filter(lacksArguments).length > 1)
      throw this.#reply.broken('held arguments that could belong to more than one tool call')
    return last
  }

  #startsAnother(slot: Slot, id: string, name: string, text: string): boolean {
    const { call } = slot
    const opens = /^\s*\{/.test(text)
    if (id && call.id && id !== call.id) {
      // A server may make up an id for every fragment, so a new id alone proves nothing.
      if (name && (name !== call.name || opens || !text || !call.arguments)) return true
      if (name || opens) return slot.progress.isWhole
    }
    if (name && name !== call.name) return call.name !== '' && slot.progress.isWhole
    const placeholder = call.arguments === '{}' && id !== '' && slot.index !== undefined
    return opens && (name !== '' || slot.renamed) && !placeholder && slot.progress.isWhole
  }

  #open(id: string, index: number | undefined, name: string | undefined): Slot {
    const slot: Slot = { call: this.#reply.openCall(id, name), index, progress: new Progress(), renamed: false }
    if (id) this.#byId.set(id, slot)
    if (index !== undefined) this.#byIndex.set(index, slot)
    this.#last = slot
    return slot
  }

  /** Handles an id that arrives late, and a name that is repeated, extended or sent in parts. */
  #rename(slot: Slot, id: string, name: string): void {
    const { call } = slot
    if (id && !call.id) {
      call.id = id
      this.#byId.set(id, slot)
    }
    if (!name) return
    slot.renamed = true
    if (name === call.name) return
    this.#reply.count(name.length)
    call.name = name.startsWith(call.name) ? name : call.name + name
  }
}
