import { seeded } from '../support/mocks/server.js'

/** Random choices that depend only on the seed and the name. */
export function diceOf(seed: number, name = '') {
  let hash = seed
  for (const character of name) hash = Math.imul(hash ^ (hash >>> 15) ^ character.charCodeAt(0), 0x2c1b3c6d)
  const random = seeded(hash ^ (hash >>> 13))
  const upTo = (most: number) => Math.floor(random() * (most + 1))
  return {
    upTo,
    chance: (probability: number) => random() < probability,
    pick: (list) => list[upTo(list.length - 1)],
  }
}
