import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { Agent, slidingWindow } from 'loopwright'
import { FileStore } from 'loopwright/file'
import { lintTools } from 'loopwright/inspect'
import { skills } from 'loopwright/skills'
import { ScriptedModel } from 'loopwright/testing'
import { describe, expect, onTestFinished, test, vi } from 'vitest'

const DESCRIPTION = 'Refund policy, 退款政策.'
const BODY = 'Ask for the order number.\n\n---\n\nThen say PINEAPPLE.'
const CLEAN = `---\nname: refunds\ndescription: ${DESCRIPTION}\n---\n${BODY}\n`

function folder(files = {}) {
  const dir = mkdtempSync(join(tmpdir(), 'skills-'))
  onTestFinished(() => rmSync(dir, { recursive: true }))
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(dir, path)), { recursive: true })
    writeFileSync(join(dir, path), content)
  }
  return dir
}
const open = (...dirs) => skills({ dirs, onWarning: () => {} })
const calling = (name, input) => ({ toolCalls: [{ name, input }] })
const LOAD = calling('load_skill', { name: 'refunds' })

test('shows only names and descriptions until a skill is loaded', async () => {
  const dir = folder({ 'refunds/SKILL.md': CLEAN, 'refunds/references/periods.md': '60 days', 'refunds/.env': 'KEY' })
  const model = new ScriptedModel([
    LOAD,
    calling('read_skill_file', { name: 'refunds', path: 'references\\periods.md' }),
    calling('load_skill', { name: 'made-up' }),
    'Done.',
  ])
  const agent = new Agent({ model, systemPrompt: 'Be brief.', middleware: [await open(dir)] })
  const { toolCalls } = await agent('Refund me')
  expect(model.requests[0].system).toMatch(/^Be brief\.[\s\S]*- refunds: Refund policy/)
  expect(JSON.stringify(model.requests[0].messages) + model.requests[0].system).not.toContain('PINEAPPLE')
  expect(new Set(model.requests.map((request) => request.system)).size).toBe(1)
  expect(toolCalls[0].output).toContain(`${BODY}\n\nFiles of this skill, for read_skill_file:\nreferences/periods.md`)
  expect(toolCalls[0].output).not.toContain('.env')
  expect(toolCalls[1].output).toBe('60 days')
  expect(toolCalls[2].error).toMatchObject({ kind: 'invalid_input', message: expect.stringContaining('refunds') })
  expect(lintTools(agent)).toEqual([])
})

test('a loaded skill stays whole through compaction, restarts and a fork', async () => {
  const long = `${CLEAN}${'One more rule. '.repeat(300)}The end.`
  const library = await open(folder({ 'refunds/SKILL.md': long }))
  const dir = folder()
  const start = (model) =>
    new Agent({
      model,
      middleware: [library],
      store: new FileStore({ dir }),
      limits: { maxToolResultChars: 1_000 },
      context: slidingWindow({ maxTokens: 4_000 }),
    }).session('chat')
  await start(new ScriptedModel([LOAD, 'Loaded.']))('Refund me')
  const model = new ScriptedModel(() => 'Noted. '.repeat(200))
  for (let turn = 0; turn < 15; turn++) await start(model)(`Message ${turn}`)
  await (await start(model).fork('copy'))('One more')
  const { messages } = model.requests.at(-1)
  expect(messages.length).toBeLessThan(25)
  expect(JSON.stringify(messages)).toContain(`${'One more rule. '.repeat(300)}The end.`)
})

describe('reading SKILL.md', () => {
  const read = (content, path = 'refunds/SKILL.md') => open(folder({ [path]: content }))

  test.each([
    ['a byte order mark', `\ufeff${CLEAN}`],
    ['CRLF', CLEAN.replaceAll('\n', '\r\n')],
    ['CR', CLEAN.replaceAll('\n', '\r')],
    ['no-break spaces', CLEAN.replaceAll(': ', ':\u00a0')],
    ['blank lines first', `\n \n${CLEAN}`],
    ['spaces after the delimiters', CLEAN.replace('---\n', '--- \n').replace('.\n---\n', '. \n---\t\n')],
    ['a folded description', CLEAN.replace('description: Refund policy,', 'description: >\n  Refund policy,\n ')],
    ['a field that is commented out', CLEAN.replace('.\n---', '. # short\n#license: MIT\n---')],
    ['optional fields', CLEAN.replace('name:', 'license: MIT # free\nmetadata:\n  version: 1.0\nname:')],
  ])('%s changes nothing', async (_name, content) => {
    expect(await read(content)).toMatchObject({
      skills: [{ name: 'refunds', description: DESCRIPTION, instructions: BODY }],
      warnings: [],
    })
  })

  test.each([
    [
      /quotes/,
      CLEAN.replace(DESCRIPTION, 'Use when: asked\n  for: money'),
      { description: 'Use when: asked for: money' },
    ],
    [/quotes/, CLEAN.replace(DESCRIPTION, 'Posts to #refunds daily'), { description: 'Posts to #refunds daily' }],
    ...[
      'Posts to\n  the #refunds list',
      '\n  Posts to #refunds',
      '\n  Use when: asked',
      '!urgent refunds',
      '&co refunds',
    ].map((text) => [/quotes/, CLEAN.replace(DESCRIPTION, text), { description: text.trim().replace('\n  ', ' ') }]),
    [/quotes/, CLEAN.replace('name:', 'argument-hint: [order] [reason]\nname:'), { name: 'refunds' }],
    [/no name/, CLEAN.replace('name: refunds\n', ''), { name: 'refunds' }],
    [/not the name of its folder/, CLEAN.replace('refunds', '2024'), { name: '2024' }],
    [/lowercase/, CLEAN.replace('refunds', 'Refund Policy'), { name: 'Refund Policy' }],
    [/longer than 1024/, CLEAN.replace(DESCRIPTION, 'x'.repeat(1_025)), { description: 'x'.repeat(1_025) }],
  ])('warns of %s, and offers the skill', async (reason, content, skill) => {
    const found = await read(content)
    expect(found.skills).toMatchObject([skill])
    expect(found.warnings).toContainEqual(
      expect.objectContaining({ message: expect.stringMatching(reason), skipped: false }),
    )
  })

  test.each([
    [/no frontmatter/, BODY],
    [/no frontmatter/, ''],
    [/does not end/, '---\nname: bad\ndescription: Bad.'],
    [/no description/, '---\nname: bad\ndescription:\n---\n'],
    [/not text/, '---\nname: bad\ndescription: [a, b]\n---\n'],
    [/not valid YAML near line \d/, '---\nname: [bad\ndescription: "Bad.\n---\n'],
    [/Save it as UTF-8/, Buffer.from(`\ufeff${CLEAN}`, 'utf16le')],
    [/larger than 256 KB/, CLEAN + 'x'.repeat(300_000)],
    [/disable-model-invocation/, '---\nname: bad\ndescription: Bad.\ndisable-model-invocation: true\n---\n'],
  ])('names and skips a broken skill: %s', async (reason, content) => {
    const found = await open(folder({ 'bad/SKILL.md': content, 'refunds/SKILL.md': CLEAN }))
    expect(found.skills).toMatchObject([{ name: 'refunds' }])
    expect(found.warnings).toMatchObject([{ message: expect.stringMatching(reason), skipped: true }])
    expect(found.warnings[0].message).toContain(join('bad', 'SKILL.md'))
  })
})

describe('finding skills', () => {
  test('finds nested and linked skills, survives a cycle, and lets the earlier folder win', async () => {
    const linked = folder({ 'SKILL.md': CLEAN.replace('refunds', 'linked') })
    const first = folder({ 'shop/refunds/SKILL.md': CLEAN, 'node_modules/x/SKILL.md': CLEAN, 'README.md': 'Hi' })
    symlinkSync(linked, join(first, 'linked'))
    symlinkSync(first, join(first, 'shop', 'cycle'))
    const found = await open(first, folder({ 'refunds/SKILL.md': CLEAN.replace(BODY, 'Other.') }))
    expect(found.skills).toMatchObject([{ name: 'linked' }, { name: 'refunds', instructions: BODY }])
    expect(found.warnings).toMatchObject([{ message: expect.stringContaining('already has the name refunds') }])
  })

  test('adds nothing when there is no skill, and prints warnings without escape codes', async () => {
    const warn = vi.spyOn(console, 'warn').mockImplementation(() => {})
    onTestFinished(() => warn.mockRestore())
    const model = new ScriptedModel(['Hi.'])
    await new Agent({ model, middleware: [await skills({ dirs: [folder({ 'a\u001b[2J/SKILL.md': '' })] })] })('Hi')
    expect(model.requests[0].tools).toEqual([])
    expect(model.requests[0].system ?? '').toBe('')
    expect(warn.mock.calls).toEqual([[expect.stringMatching(/^loopwright: Skipped \P{Control}+$/u)]])
  })

  test('refuses a missing folder and bad options', async () => {
    await expect(open(join(folder(), 'missing'))).rejects.toThrow(/missing \(ENOENT\)/)
    await expect(skills({ dirs: './skills' })).rejects.toThrow('"dirs" must be a list of folders')
  })
})

test("nothing outside a skill's folder can be read", async () => {
  const dir = folder({
    'refunds/SKILL.md': CLEAN,
    'refunds/.env': 'SECRET',
    'refunds/logo.png': Buffer.from([0x89, 0xff]),
    'refunds-private/key.txt': 'SECRET',
    'outside.md': CLEAN.replace('refunds', 'thief'),
    'thief/notes.md': '',
  })
  symlinkSync(join(dir, 'refunds-private'), join(dir, 'refunds', 'link'))
  symlinkSync(join(dir, 'refunds', '.env'), join(dir, 'refunds', 'env.txt'))
  symlinkSync(join(dir, 'outside.md'), join(dir, 'thief', 'SKILL.md'))
  const library = await open(dir)
  expect(library.skills).toMatchObject([{ name: 'refunds' }])

  const paths = [
    ...['../refunds-private/key.txt', '..\\refunds-private\\key.txt', join(dir, 'refunds-private/key.txt')],
    ...['link/key.txt', '.env', 'env.txt', 'a\0b', '', 'missing.md', 'logo.png'],
  ]
  const toolCalls = paths.map((path) => ({ name: 'read_skill_file', input: { name: 'refunds', path } }))
  const result = await new Agent({ model: new ScriptedModel([{ toolCalls }, 'Done.']), middleware: [library] })('Read')
  expect(result.toolCalls.map((call) => call.error?.kind)).toEqual(paths.map(() => 'invalid_input'))
  expect(JSON.stringify(result)).not.toContain('SECRET')
})
