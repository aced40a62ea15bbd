// Drives examples/chat in Chromium, against two server processes on PostgreSQL. SCREENSHOTS=dir keeps pictures.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync, readFileSync } from 'node:fs'
import { connect, createServer } from 'node:net'
import { join } from 'node:path'
import { pipeline } from 'node:stream'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { scratchFolders } from '../stores/support/basics.js'
import { launchBrowser } from './support/browser.js'
import { startPostgres } from './support/servers.js'

const scratch = scratchFolders()
const A_DAY_LATER = 'data:text/javascript,const now = Date.now; Date.now = () => now() + 86_400_000'
const servers = []
const pageErrors = []
let postgres
let browser
let dir
let balancer

async function startServer(...imports) {
  const args = [...['tsx', ...imports].flatMap((name) => ['--import', name]), 'examples/chat/server.ts']
  const env = { ...process.env, DATABASE_URL: postgres.url, DATA_DIR: dir, PORT: '0' }
  const child = spawn(process.execPath, args, { env, stdio: ['ignore', 'pipe', 'inherit'] })
  const server = { child, exited: once(child, 'exit') }
  servers.push(server)
  server.url = String(await once(child.stdout, 'data')).trim()
}

/** Kills the server that the balancer sends to, which leaves the next one to serve. */
async function killServer() {
  const { child, exited } = servers.shift()
  child.kill('SIGKILL')
  await exited
}

beforeAll(async () => {
  dir = scratch()
  ;[postgres, browser] = await Promise.all([startPostgres(), launchBrowser()])
  await Promise.all([startServer(), startServer()])
  balancer = createServer((socket) => {
    pipeline(socket, connect(new URL(servers[0].url).port, '127.0.0.1'), socket, () => {})
  }).listen(0, '127.0.0.1')
  await once(balancer, 'listening')
}, 240_000)

afterAll(async () => {
  await browser?.close()
  balancer?.close()
  while (servers.length) await killServer()
  await postgres?.stop()
})

async function open(chat, origin = `http://127.0.0.1:${balancer.address().port}`) {
  const page = await browser.newPage({ viewport: { width: 900, height: 600 }, timezoneId: 'Europe/Rome' })
  page.setDefaultTimeout(60_000)
  page.on('pageerror', (error) => pageErrors.push(error))
  await page.goto(`${origin}/?chat=${chat}`)
  const click = (name) => page.getByRole('button', { name, exact: true }).last().click()
  const lines = () => page.locator('article p, article .call').allInnerTexts()
  return {
    page,
    click,
    lines,
    async type(label, text) {
      await page.getByLabel(label, { exact: true }).fill(text)
      await page.keyboard.press('Enter')
    },
    async shows(expected, picture) {
      await expect.poll(lines, { timeout: 60_000 }).toEqual(expected)
      if (picture && process.env.SCREENSHOTS)
        await page.screenshot({ path: join(process.env.SCREENSHOTS, `${picture}.png`) })
      expect(pageErrors).toEqual([])
    },
  }
}

function refundsOf(orderId) {
  const ledger = join(dir, 'refunds.txt')
  return existsSync(ledger)
    ? readFileSync(ledger, 'utf8')
        .split('\n')
        .filter((line) => line.startsWith(orderId)).length
    : 0
}

const refunded = (orderId, asked = `Refund ${orderId}`) => [
  asked,
  'I can refund that.',
  `Refund ${orderId} — done`,
  `Order ${orderId} is refunded. The money will arrive in three days.`,
]

async function startRefund(orderId) {
  const tab = await open(orderId)
  await tab.type('Message', `Refund ${orderId}`)
  await tab.shows([`Refund ${orderId}`, 'I can refund that.', `Refund ${orderId}? Approve Deny`], 'approval')
  await tab.click('Approve')
  await expect.poll(() => refundsOf(orderId), { timeout: 60_000 }).toBe(1)
  return tab
}

test('a refund happens once through a reload, a regeneration and an edit', async () => {
  const tab = await startRefund('A123')
  await tab.page.reload()
  await tab.shows(refunded('A123'), 'reloaded')
  await Promise.all([
    tab.page.waitForResponse((response) => response.request().method() === 'POST'),
    tab.click('Regenerate'),
  ])
  await tab.shows(refunded('A123'))
  await tab.click('Edit')
  await tab.type('Edited message', 'Please refund A123')
  await tab.shows(refunded('A123', 'Please refund A123'))
  await tab.page.reload()
  await tab.shows(refunded('A123', 'Please refund A123'), 'edited')
  expect(refundsOf('A123')).toBe(1)
}, 240_000)

test('a second tab on the other server follows the text, and stops it for both', async () => {
  const first = await open('catalogue')
  await first.type('Message', 'Read the catalogue')
  await first.page.getByText('Item 2.').waitFor()
  const second = await open('catalogue', servers[1].url)
  await second.shows(['Read the catalogue', expect.stringMatching(/^Item 1\. Item 2\. Item 3\./)], 'following')
  await second.click('Stop')
  await first.page.getByText('(Stopped)').waitFor()
  await second.shows(await first.lines(), 'stopped')
}, 240_000)

test('the other server finishes a refund whose process was killed, with no reload', async () => {
  const tab = await startRefund('B456')
  await killServer()
  await tab.page.getByText('Reconnecting').waitFor()
  await tab.shows(refunded('B456'), 'killed')
  expect(refundsOf('B456')).toBe(1)
}, 240_000)

test('a question is answered the next day on a new server, and a browser tool runs', async () => {
  const today = await open('chair')
  await today.type('Message', 'Order a chair')
  await today.shows(['Order a chair', 'Answer'], 'question')
  await today.page.close()
  while (servers.length) await killServer()
  await startServer(A_DAY_LATER)

  const tab = await open('new')
  await tab.page.getByRole('link', { name: 'Order a chair' }).click()
  await tab.type('Which colour?', 'blue')
  const answered = ['Order a chair', 'Which colour? — blue', 'One chair in blue, coming up.']
  await tab.shows(answered)
  await tab.type('Message', 'When do you deliver?')
  await tab.shows(
    [...answered, 'When do you deliver?', 'Time zone — Europe/Rome', 'We deliver at noon, Europe/Rome time.'],
    'answered',
  )
  await tab.click('Delete Order a chair')
  await tab.shows([])
  await expect.poll(() => tab.page.getByRole('link', { name: 'Order a chair' }).count()).toBe(0)
}, 240_000)

test('a message that was queued in a server that dies is sent again, and runs once', async () => {
  await startServer()
  const second = await open('queued')
  await second.page.getByLabel('Message', { exact: true }).waitFor()
  const first = await open('queued')
  await first.type('Message', 'Read the catalogue')
  await first.page.getByText('Item 2.').waitFor()
  await second.type('Message', 'Order a chair')
  const third = await open('queued')
  await expect.poll(third.lines, { timeout: 60_000 }).toContain('Order a chair')
  await Promise.all([first.page.close(), third.page.close()])
  await killServer()
  await second.shows(['Order a chair', 'Answer'])
  await second.page.reload()
  await second.shows(['Read the catalogue', 'Order a chair', 'Answer'])
}, 240_000)
