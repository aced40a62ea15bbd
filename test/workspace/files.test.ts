import { execFileSync } from 'node:child_process'
import { chmodSync, existsSync, linkSync, lstatSync, readdirSync, statSync, symlinkSync, truncateSync } from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { Agent } from 'loopwright'
import { workspace } from 'loopwright/workspace'
import { describe, expect, test } from 'vitest'
import { driver, obedientModel, scratch, setUp } from './support.js'

const utf16 = (text) => Buffer.from(`\ufeff${text}`, 'utf16le')
const FORMATS = {
  'UTF-8': (text) => Buffer.from(text),
  'UTF-8 with CRLF': (text) => Buffer.from(text.replaceAll('\n', '\r\n')),
  'UTF-8 with a byte order mark': (text) => Buffer.from(`\ufeff${text}`),
  'UTF-16LE with CRLF': (text) => utf16(text.replaceAll('\n', '\r\n')),
  'UTF-16BE': (text) => utf16(text).swap16(),
  'Latin-1': (text) => Buffer.from(text, 'latin1'),
}
const edit = (path, oldText, newText) => ['edit_file', { path, oldText, newText }] as const

describe.each(Object.entries(FORMATS))('a file in %s', (_name, stored) => {
  test('reads like any other, and keeps its format through an edit and a rewrite', async () => {
    const { call, bytes } = setUp({ 'a.txt': stored('café\ntwo\nthree') })
    expect((await call('read_file', { path: 'a.txt' })).output.content).toBe('café\ntwo\nthree')
    await call(...edit('a.txt', 'café\ntwo', 'thé\n$& and\n$1'))
    expect(bytes('a.txt')).toEqual(stored('thé\n$& and\n$1\nthree'))
    await call('write_file', { path: 'a.txt', content: 'new é\ntext\n' })
    expect(bytes('a.txt')).toEqual(stored('new é\ntext\n'))
  })
})

describe('read_file', () => {
  test('pages of bounded size add up to the file, even with very long lines', async () => {
    const text = `${'a line\n'.repeat(2_500)}x${'😀'.repeat(30_000)}\n${`${'y'.repeat(999)}\n`.repeat(40)}end`
    const { call } = setUp({ 'big.txt': text })
    let whole = ''
    for (let next = {}; next; ) {
      const { output, shown } = await call('read_file', { path: 'big.txt', ...next })
      expect(shown.length).toBeLessThan(25_000)
      expect(shown.isWellFormed()).toBe(true)
      if (output.next) expect(shown).toContain(JSON.stringify(output.next))
      whole += output.content
      next = output.next
    }
    expect(whole).toBe(text)
  })

  test('reads a range of lines', async () => {
    const { call } = setUp({ 'a.txt': '1\n2\n3\n4\n' })
    const { output } = await call('read_file', { path: 'a.txt', line: 2, limit: 2 })
    expect(output).toEqual({ content: '2\n3\n', totalLines: 4, next: { line: 4 } })
  })

  test('shows an image, typed by its content', async () => {
    const data = 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=='
    const { call } = setUp({ 'photo.jpg': Buffer.from(data, 'base64') })
    const { parts } = await call('read_file', { path: 'photo.jpg' })
    expect(parts).toEqual([{ type: 'image', mediaType: 'image/png', data }])
  })

  test('tells the model how to go on when it cannot read', async () => {
    const { call, root } = setUp({ 'a.bin': Buffer.from([1, 0, 2]), 'src/a.txt': 'a\n', huge: '' })
    truncateSync(join(root, 'huge'), 2 ** 30)
    execFileSync('mkfifo', [join(root, 'pipe')])
    symlinkSync('loop', join(root, 'loop'))
    const cases = [
      [{ path: 'none.txt' }, 'find_files'],
      [{ path: 'src' }, 'is a folder'],
      [{ path: 'src/a.txt/b' }, 'where a folder is needed'],
      [{ path: 'src/a.txt', line: 2 }, 'only 1 lines'],
      [{ path: 'a.bin' }, 'binary'],
      [{ path: 'huge' }, 'larger than 32 MB'],
      [{ path: 'pipe' }, 'not a regular file'],
      [{ path: 'loop' }, 'never leads to a file'],
      [{ path: 'a\0b' }, 'NUL'],
    ]
    for (const [input, advice] of cases) {
      expect(await call('read_file', input)).toMatchObject({ status: 'error', shown: expect.stringContaining(advice) })
    }
  })
})

describe('edit_file', () => {
  test('changes nothing but the match, whatever the mix of line endings', async () => {
    const { call, write, read } = setUp()
    const filler = fc.string({ unit: fc.constantFrom('a', ' ', '\n', '\r\n', '\t', '😀') })
    let count = 0
    const property = fc.asyncProperty(filler, filler, filler, async (before, middle, after) => {
      const path = `${count++}.txt`
      write(path, `${before}<${middle}>${after}`)
      await call(...edit(path, `<${middle.replaceAll('\r\n', '\n')}>`, 'NEW'))
      expect(read(path)).toBe(`${before}NEW${after}`)
    })
    await fc.assert(property, { numRuns: 30, seed: 19 })
  })

  test('refuses a match that is missing or ambiguous, and replaces all on request', async () => {
    const { call, read } = setUp({ 'a.txt': '\tx = 1\naaa\ny = 1\n' })
    expect((await call(...edit('a.txt', '  x = 1', 'z'))).shown).toContain('only in whitespace')
    expect((await call(...edit('a.txt', '= 1', '= 2'))).shown).toContain('line 1, 3')
    expect((await call(...edit('a.txt', 'aa', 'b'))).shown).toContain('more than once')
    await call('edit_file', { path: 'a.txt', oldText: '= 1', newText: '= 1 + 1', replaceAll: true })
    expect(read('a.txt')).toBe('\tx = 1 + 1\naaa\ny = 1 + 1\n')
  })

  test.each([
    ['GBK', Buffer.from([0xd6, 0xd0, 0xce, 0xc4])],
    ['UTF-8 with one damaged byte', Buffer.from([0xc3, 0xa9, 0xff])],
  ])('does not guess how a file in %s stores a new character', async (_name, start) => {
    const stored = (text) => Buffer.concat([start, Buffer.from(text)])
    const { call, bytes } = setUp({ 'a.txt': stored(' = 1') })
    expect((await call('read_file', { path: 'a.txt' })).shown).toContain('not UTF-8')
    for (const text of ['5°', '订单']) {
      expect((await call(...edit('a.txt', '1', text))).shown).toContain('not UTF-8')
      expect((await call('write_file', { path: 'a.txt', content: text })).shown).toContain('not UTF-8')
    }
    await call(...edit('a.txt', '1', '2'))
    expect(bytes('a.txt')).toEqual(stored(' = 2'))
  })

  test('gives a file no second byte order mark, and makes no folder named ~', async () => {
    const { call, read } = setUp({ 'a.csv': '\ufeffa' })
    await call('read_file', { path: 'a.csv' })
    await call('write_file', { path: 'a.csv', content: '\ufeffb' })
    expect(read('a.csv')).toBe('\ufeffb')
    for (const path of ['~/notes.txt', '~'])
      expect((await call('write_file', { path, content: 'a' })).shown).toContain('outside the workspace')
  })

  test('keeps the mode, edits through a link, and respects a read-only file', async () => {
    const { call, root, read } = setUp({ 'run.sh': 'one', 'locked.txt': 'one' })
    chmodSync(join(root, 'run.sh'), 0o775)
    chmodSync(join(root, 'locked.txt'), 0o444)
    symlinkSync('run.sh', join(root, 'link'))
    await call(...edit('link', 'one', 'two'))
    expect([read('run.sh'), statSync(join(root, 'run.sh')).mode & 0o777]).toEqual(['two', 0o775])
    expect(lstatSync(join(root, 'link')).isSymbolicLink()).toBe(true)
    expect((await call(...edit('locked.txt', 'one', 'two'))).shown).toContain('read-only')
    expect(readdirSync(root).sort()).toEqual(['link', 'locked.txt', 'run.sh'])
  })

  test('applies the calls of one reply in order', async () => {
    const { calls } = setUp()
    const records = await calls([
      ['write_file', { path: 'new/folder/a.txt', content: '<0>' }],
      ...Array.from({ length: 10 }, (_, index) => edit('new/folder/a.txt', `<${index}>`, `${index}<${index + 1}>`)),
      ['read_file', { path: 'new/folder/a.txt' }],
    ])
    expect(records.at(-1).shown).toBe('0123456789<10>')
  })

  test('loses no edit when several agents edit one file at once', async () => {
    const names = Array.from({ length: 10 }, (_, index) => `name${index}`)
    const { root, read } = setUp({ 'a.txt': names.join('\n') })
    const editAsNewAgent = (name) =>
      driver(new Agent({ model: obedientModel(), ...workspace({ root }) })).call(...edit('a.txt', name, `${name}!`))
    await Promise.all(names.map(editAsNewAgent))
    expect(read('a.txt')).toBe(`${names.join('!\n')}!`)
  })
})

describe('a change that the conversation has not seen', () => {
  test.each([edit('a.txt', 'one', 'ONE'), ['write_file', { path: 'a.txt', content: 'ONE two' }] as const])(
    'makes %s wait for a new read',
    async (name, input) => {
      const { call, agent, read } = setUp({ 'a.txt': 'one two' })
      await call('read_file', { path: 'a.txt' })
      await driver(agent.session('other')).call(...edit('./a.txt', 'two', 'owt'))
      expect(await call(name, input)).toMatchObject({
        status: 'error',
        shown: expect.stringContaining('Read it again'),
      })
      expect(read('a.txt')).toBe('one owt')
      await call('read_file', { path: 'a.txt' })
      expect((await call(name, input)).status).toBe('ok')
    },
  )

  test("includes a sub-agent's, though it shares the conversation's state", async () => {
    const { root, read } = scratch({ 'a.txt': 'one two' })
    const { tools } = workspace({ root })
    const helper = new Agent({ model: obedientModel(), tools }).asTool({ name: 'helper', description: 'Helps.' })
    const { call } = driver(new Agent({ model: obedientModel(), tools: [...tools, helper] }))
    await call('read_file', { path: 'a.txt' })
    const input = JSON.stringify([{ name: 'edit_file', input: { path: 'a.txt', oldText: 'two', newText: 'owt' } }])
    await call('helper', { input })
    expect((await call('write_file', { path: 'a.txt', content: 'ONE two' })).shown).toContain('Read it again')
    expect(read('a.txt')).toBe('one owt')
  })

  test('is not overwritten by a model that thinks the file is new', async () => {
    const { call, read } = setUp({ 'a.txt': 'precious' })
    expect((await call('write_file', { path: 'a.txt', content: 'new' })).shown).toContain('Read it first')
    expect(read('a.txt')).toBe('precious')
  })

  test('is not overwritten by a model that has only edited a piece of it', async () => {
    const { call, read } = setUp({ 'a.txt': 'precius words' })
    await call('edit_file', { path: 'a.txt', oldText: 'precius', newText: 'precious' })
    expect((await call('write_file', { path: 'a.txt', content: 'new' })).shown).toContain('Read it first')
    expect(read('a.txt')).toBe('precious words')

    await call('read_file', { path: 'a.txt' })
    await call('edit_file', { path: 'a.txt', oldText: 'words', newText: 'text' })
    await call('write_file', { path: 'a.txt', content: 'new' })
    expect(read('a.txt')).toBe('new')
  })
})

describe('the root', () => {
  test('cannot be left through .., an absolute path or a link', async () => {
    const { calls, root, outside, folder, read, write } = setUp()
    write('../root-2/secret.txt', 'top secret\n')
    symlinkSync(outside, join(root, 'folder-link'))
    symlinkSync('../outside/secret.txt', join(root, 'file-link'))
    symlinkSync(join(outside, 'new/file.txt'), join(root, 'dangling'))
    symlinkSync('dangling', join(root, 'chain'))
    const paths = [
      ...['../outside/secret.txt', 'a/../../outside/secret.txt', join(outside, 'secret.txt'), '../root-2/secret.txt'],
      ...['folder-link/secret.txt', 'folder-link/new/file.txt', 'file-link', 'dangling', 'chain'],
    ]
    const records = await calls(
      paths.flatMap((path) => [
        ['read_file', { path }],
        ['write_file', { path, content: 'changed' }],
        edit(path, 'top', 'no'),
        ['search_files', { pattern: 'secret', path }],
      ]),
    )
    expect(records).toHaveLength(paths.length * 4)
    for (const { shown } of records) expect(shown).toContain('outside the workspace')
    expect([readdirSync(outside), read('../outside/secret.txt')]).toEqual([['secret.txt'], 'top secret\n'])
    expect(readdirSync(folder).sort()).toEqual(['outside', 'root', 'root-2'])
  })

  test('is not left by a write to a hard link', async () => {
    const { call, root, outside, read } = setUp()
    linkSync(join(outside, 'secret.txt'), join(root, 'hard'))
    await call(...edit('hard', 'top', 'no'))
    expect([read('hard'), read('../outside/secret.txt')]).toEqual(['no secret\n', 'top secret\n'])
  })

  test('may be a link itself, and accepts odd names and absolute paths inside it', async () => {
    const { folder, root } = setUp({ '..dots/-a b.txt': 'text' })
    symlinkSync(root, join(folder, 'alias'))
    const { call } = driver(new Agent({ model: obedientModel(), ...workspace({ root: join(folder, 'alias') }) }))
    for (const start of ['.', root, join(folder, 'alias')]) {
      expect((await call('read_file', { path: `${start}/..dots/-a b.txt` })).shown).toBe('text')
    }
  })

  test("keeps git's own files from the file tools", async () => {
    const { call, root } = setUp()
    expect((await call('write_file', { path: '.git/hooks/pre-commit', content: 'true' })).status).toBe('error')
    expect(existsSync(join(root, '.git'))).toBe(false)
  })

  test('must be a folder', () => {
    const { root } = setUp({ file: '' })
    for (const name of ['file', 'none']) expect(() => workspace({ root: join(root, name) })).toThrow('is not a folder')
    expect(() => workspace({ root, sandbox: true } as never)).toThrow('"sandbox" must be a sandbox')
  })
})
