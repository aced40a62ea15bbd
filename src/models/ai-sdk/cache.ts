import { type CacheMark, planCache } from '../shared/cache-marks.js'

/** A tool, or the options of a whole call. */
interface Markable {
  providerOptions?: { anthropic?: { cacheControl?: CacheMark; cache_control?: CacheMark } }
}

const markOf = ({ providerOptions }: Markable): CacheMark | undefined =>
  providerOptions?.anthropic?.cacheControl ?? providerOptions?.anthropic?.cache_control

/** `params` with the caller's cache markers for Claude made valid, or `undefined` if it has none. */
export function withLegalMarks(params: Record<string, unknown>): Record<string, unknown> | undefined {
  const tools = (params.tools ?? []) as Markable[]
  const marks = [...tools, params].flatMap((marked) => markOf(marked) ?? [])
  if (marks.length === 0) return undefined
  const { given } = planCache(false, marks)
  const legal = (marked: Markable): object => {
    if (!markOf(marked)) return marked
    const anthropic = { ...marked.providerOptions?.anthropic, cache_control: undefined, cacheControl: given.shift() }
    return { ...marked, providerOptions: { ...marked.providerOptions, anthropic } }
  }
  const legalTools = tools.map(legal)
  return { ...legal(params), tools: legalTools }
}
