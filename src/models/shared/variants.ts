import type { Message } from '../../protocol/messages.js'
import { memoize } from '../../support/memo.js'

/** Enough for a model and its fallbacks, while memory stays bounded. */
const VARIANTS_KEPT = 4
const variantsOf = memoize((_: Message) => new Map<string, Message>())

/** A changed copy of a message. The same `key` returns the same copy, so that it is serialised only once. */
export function variantOf<Kind extends Message>(message: Kind, key: string, change: () => Partial<Kind>): Kind {
  const variants = variantsOf(message)
  let variant = variants.get(key)
  if (!variant) {
    variant = { ...message, ...change() }
    if (variants.size >= VARIANTS_KEPT) variants.delete(variants.keys().next().value as string)
    variants.set(key, variant)
  }
  return variant as Kind
}
