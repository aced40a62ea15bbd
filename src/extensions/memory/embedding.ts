import { AgentError } from '../../index.js'
import type { Embed } from './types.js'
import { quantize } from './vectors.js'
import { within } from './within.js'

/** Some embedding APIs take no larger batch. */
const BATCH_SIZE = 96
const TIMEOUT_MS = 20_000
const MAX_DIMENSIONS = 16_384

const isVector = (value: unknown): boolean => {
  const values = Array.isArray(value) || ArrayBuffer.isView(value) ? Array.from(value as ArrayLike<unknown>) : []
  return values.length > 0 && values.length <= MAX_DIMENSIONS && values.every(Number.isFinite)
}

/** Embeds texts in batches. Each batch has a time limit, which holds even if `embed` ignores its signal. */
export async function embedAll(embed: Embed, texts: readonly string[], outer?: AbortSignal): Promise<Int8Array[]> {
  const vectors: Int8Array[] = []
  for (let at = 0; at < texts.length; at += BATCH_SIZE) {
    const batch = texts.slice(at, at + BATCH_SIZE)
    const result = await within(TIMEOUT_MS, 'embed', outer, async (signal) => embed(batch, { signal }))
    if (!Array.isArray(result) || result.length !== batch.length || !result.every(isVector)) {
      const expected = `a list of ${batch.length} vectors, one for each text, each a list of finite numbers`
      throw new AgentError('invalid_config', `memory(): "embed" must return ${expected}.`)
    }
    vectors.push(...result.map(quantize))
  }
  return vectors
}
