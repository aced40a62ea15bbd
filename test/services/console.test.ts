import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import { eventually, projects, SHOP_FILES } from '../console/support.js'
import { startMock } from '../support/mocks/index.js'
import { launchBrowser } from './support/browser.js'

const project = projects()
let browser
beforeAll(async () => {
  browser = await launchBrowser()
})
afterAll(() => browser?.close())

async function open(url: string, query = '?agent=shop', options = {}) {
  const page = await browser.newPage({ viewport: { width: 1360, height: 840 }, ...options })
  onTestFinished(() => page.close())
  const troubles = []
  page.on('request', (request) => request.url().startsWith(url) || troubles.push(request.url()))
  page.on('pageerror', (error) => troubles.push(error.message))
  page.on('dialog', (dialog) => troubles.push(dialog.message()))
  await page.goto(url + query)
  await page.getByLabel('Message').waitFor()
  const sees = (text: string | RegExp, where = 'body') => page.locator(where).getByText(text).first().waitFor()
  return {
    page,
    troubles,
    sees,
    press: (name: string) => page.getByRole('button', { name, exact: true }).last().click(),
    async say(text: string) {
      await page.getByLabel('Message').fill(text)
      await page.keyboard.press('Enter')
    },
  }
}

test('by keyboard alone: send, approve, and open and close a round. Markup stays text', async () => {
  const { page, sees, troubles } = await open(await (await project(SHOP_FILES)).dev())
  const markup = '</p><img src=x onerror=alert(1)><script>alert(2)</script>'
  const tabTo = async (key: string, selector: string) => {
    for (let presses = 0; presses < 40; presses++) {
      if (await page.evaluate((wanted) => document.activeElement.matches(wanted), selector)) return
      await page.keyboard.press(key)
    }
    throw new Error(`The keyboard does not reach ${selector}.`)
  }
  await page.keyboard.type(`${markup}\n`)
  await sees(`Heard: ${markup}`)
  await sees('completed')
  await page.keyboard.type('refund\n')
  await sees('needs your approval')
  await tabTo('Shift+Tab', '.choices > form > button')
  await page.keyboard.press('Enter')
  await sees('Heard: refunded 500', '#messages')
  await tabTo('Tab', 'a.row')
  await page.keyboard.press('ArrowDown')
  await page.keyboard.press('Enter')
  await sees('First prompt. Added by middleware.')
  await page.keyboard.press('Escape')
  await page.locator('#inspector').waitFor({ state: 'detached' })
  expect(await page.locator('#app img, #app script').count()).toBe(0)
  expect(troubles).toEqual([])
})

test('steer, stop, answer, deny, rewind, fork and compare, while typed text survives updates', async () => {
  const { dev, write } = await project(SHOP_FILES)
  const { page, say, sees, press, troubles } = await open(await dev())
  await say('hold')
  await press('Stop')
  await sees('Stopped.')
  await press('Rewind')
  await sees('Talk to shop')
  await eventually(async () => expect(await page.getByLabel('Message').inputValue()).toBe('hold'))
  await press('Send')
  await page.getByLabel('Message').fill('Make it Rome')
  await press('Steer')
  await sees('Make it Rome', '#messages')
  await page.getByLabel('Message').fill('half a thought')
  await write('release', '')
  await sees('Heard: Make it Rome', '#messages')
  await sees('completed')
  expect(await page.getByLabel('Message').inputValue()).toBe('half a thought')

  await say('ask')
  await page.getByLabel('Answer', { exact: true }).fill('Blue')
  await press('Answer')
  await sees('Heard: Blue', '#messages')
  await page.getByRole('button', { name: 'Send' }).waitFor()
  await say('refund')
  await page.getByText('Deny', { exact: true }).click()
  await page.getByLabel('Reason').fill('Too much')
  await press('Deny the call')
  await sees(/Heard:.*Too much/, '#messages')

  await page.getByRole('form', { name: 'Turn 3' }).getByText('Fork').click()
  await sees('Compare with original')
  await say('something else')
  await sees('Heard: something else', '#messages')
  await page.getByText('Compare with original').click()
  await sees('They share 2 turns')
  await sees('- refund(', '#report')
  await page.getByRole('link', { name: 'Statistics' }).click()
  await sees('Rounds per run')

  await page.getByRole('link', { name: 'report', exact: true }).click()
  await sees('Talk to report')
  await say('{"topic":"Lamps"}')
  await press('Yes')
  await sees('Lamps: true', '#messages')
  expect(troubles).toEqual([])
})

test('a missing key is shown with its fix, and saving it in .env lets the turn go on', async () => {
  const mock = (await startMock('chat')).always('Hello there.')
  onTestFinished(() => mock.close())
  const module = `import { Agent } from 'loopwright'
    import { OpenAIModel } from 'loopwright/openai'
    if (!process.env.SHOP_KEY) throw new Error('SHOP_KEY is not set.')
    export default new Agent({ model: new OpenAIModel({ modelId: 'gpt-4.1', baseURL: '${mock.url}', apiKey: process.env.SHOP_KEY }) })`
  const { dev, write } = await project({ 'agent.ts': module })
  const url = await dev()
  const first = await browser.newPage()
  await first.goto(url)
  await first.getByText(/SHOP_KEY is not set\.\s+at .*agent\.ts:3/).waitFor()
  await write('.env', '\ufeffSHOP_KEY=dummy\r\n')
  await first.getByText('Talk to agent').waitFor()
  await first.close()

  mock.reply({ error: 'auth' })
  const { say, sees, press } = await open(url, '', { colorScheme: 'dark' })
  await say('Hi')
  await sees('bad_credentials')
  await sees('.env')
  await press('Resume')
  await sees('Hello there.', '#messages')
})

test('10,000 sessions and a run of 2,000 rounds are drawn a page at a time, also on a phone', async () => {
  const module = `import { Agent, MemoryStore, tool } from 'loopwright'
    let n = 0
    const step = tool({ name: 'step', description: 'Steps.', input: { type: 'object' }, readOnly: true, execute: () => 'ok' })
    const call = () => ({ type: 'toolCall', id: 'c' + n, name: 'step', input: { n } })
    const model = { id: 'm', generate: async () => ({ content: [++n < 2000 ? call() : { type: 'text', text: 'Done.' }] }) }
    export const agent = new Agent({ model, tools: [step], limits: { maxRounds: 3000 }, store: new MemoryStore() })
    await agent.session('long')('Go')
    for (let index = 0; index < 10000; index++) await agent.session('user-' + index)('Hi')`
  const url = await (await project({ 'agent.mjs': module })).dev('agent.mjs')
  const { page, sees } = await open(url, '?session=long')
  await sees('Steps 3850 to 3999 of 3999')
  await page.locator('a.row').last().click()
  await sees('earlier messages', '#inspector')
  await page.getByRole('link', { name: 'First', exact: true }).click()
  await sees('Steps 1 to 150 of 3999')
  await page.getByRole('searchbox').fill('user-777')
  await page.keyboard.press('Enter')
  await eventually(async () => expect(await page.locator('#sessions a').count()).toBe(11))
  await page.goBack()
  await sees('Steps 1 to 150 of 3999')
  expect(await page.locator('*').count()).toBeLessThan(4_000)
  await page.setViewportSize({ width: 375, height: 700 })
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(375)
})
