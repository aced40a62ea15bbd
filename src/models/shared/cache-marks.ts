/** Claude takes at most this many cache marks in a request. */
const MAX_MARKS = 4

/** The settings of one cache marker. */
export interface CacheMark {
  type?: string
  ttl?: string
}

/** Where the cache markers of one request go. */
export interface CachePlan {
  /** The caller's markers in order, adjusted to be valid. `undefined` means that one must be omitted. */
  given: (CacheMark | undefined)[]
  /** The `ttl` of the library's marks. */
  ttl?: '1h'
  /** How many of the last user turns get a mark. */
  turns: number
  system: boolean
  tools: boolean
}

/**
 * Plans the library's cache markers around those that the caller put on tools. The caller's count towards the limit,
 * and a one-hour marker may not follow a five-minute one.
 */
export function planCache(cache: boolean | '1h', marks: readonly CacheMark[]): CachePlan {
  const surplus = marks.length - MAX_MARKS
  let hourly = true
  const given = marks.map((mark, index) => {
    if (index < surplus) return undefined
    hourly &&= mark.ttl === '1h'
    return hourly || mark.ttl !== '1h' ? mark : { ...mark, ttl: undefined }
  })
  const room = cache ? Math.max(0, -surplus) : 0
  const ttl = cache === '1h' && hourly ? cache : undefined
  return { given, ttl, turns: Math.min(room, 2), system: room > 2, tools: room > 3 }
}
