import fc from 'fast-check'
import { TextIndex } from 'loopwright'
import { expect, test } from 'vitest'

const indexOf = (texts) => {
  const index = new TextIndex()
  for (const [item, text] of texts) index.set(item, text)
  return index
}

test('ranks a rare word above a common one, and ignores words with no topic', () => {
  const index = indexOf(['the red car', 'the red door', 'the blue door', '我的猫'].entries())
  expect(index.search('red or blue')).toEqual([2, 0, 1])
  expect(index.search('what is the 我的')).toEqual([])
})

test.each([
  ['github', 'Prefers GitHub'],
  ['IPHONE', 'Has an iPhone'],
  ['user info', 'getUserInfo'],
  ['zurich', 'Lives in Zürich'],
  ['José', 'Son: Jose'],
  ['istanbul', 'İstanbul’da'],
  ['живет', 'Живёт здесь'],
  ['thé', 'Boit du thé'],
  ['ship', 'Free shipping'],
  ['running', 'Went for a run'],
])('%s finds %s', (query, text) => {
  expect(indexOf(['Something else', text].entries()).search(query)).toEqual([1])
})

test('a word with the same accents ranks first', () => {
  expect(indexOf(['ma', 'mà', 'má'].entries()).search('má')[0]).toBe(2)
})

test('after any changes it ranks as a fresh index does, and a limit only shortens the list', () => {
  const text = fc.array(fc.constantFrom('red', 'blue', 'car', 'door', '花生', '过敏')).map((words) => words.join(' '))
  const changes = fc.array(fc.tuple(fc.nat(20), fc.option(text)), { size: 'medium' })
  fc.assert(
    fc.property(changes, text, fc.nat(5), (steps, query, limit) => {
      const index = new TextIndex()
      const texts = new Map()
      for (const [item, value] of steps) {
        texts.delete(item)
        if (value === null) index.delete(item)
        else index.set(item, texts.set(item, value).get(item))
      }
      const expected = indexOf(texts).search(query)
      expect(index.search(query)).toEqual(expected)
      expect(index.search(query, limit)).toEqual(expected.slice(0, limit))
    }),
    { seed: 1 },
  )
})
