/** Size limits for one reply. The longest replies of current models are about a thirtieth of `characters`. */
export const REPLY_LIMITS = {
  characters: 16_000_000,
  argumentCharacters: 8_000_000,
  nesting: 128,
  calls: 2048,
  blocks: 16_384,
  eventBytes: 32_000_000,
  streamBytes: 1_000_000_000,
} as const
