import { timelineHtml } from 'loopwright/inspect'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { calling, eventfulRun, runWith, simple, thousandCalls } from '../inspect/runs.js'
import { launchBrowser } from './support/browser.js'

let browser
beforeAll(async () => {
  browser = await launchBrowser()
})
afterAll(() => browser?.close())

async function open(result, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1200, height: 900 }, offline: true, ...options })
  const troubles = []
  page.on('request', (request) => troubles.push(request.url()))
  page.on('console', (message) => troubles.push(message.text()))
  await page.setContent(timelineHtml(result))
  return {
    page,
    troubles,
    step: (name) => page.locator('details', { has: page.locator('b', { hasText: name }) }).first(),
  }
}

test('a call expands by mouse and by keyboard, and the page loads nothing', async () => {
  const { page, step, troubles } = await open(await eventfulRun())
  const output = step('query_order').locator('pre').nth(1)
  expect(await output.isVisible()).toBe(false)
  await step('query_order').locator('summary').click()
  expect(await output.innerText()).toContain('已发货')
  await page.keyboard.press('Enter')
  expect(await output.isVisible()).toBe(false)
  expect(troubles).toEqual([])
})

test('bars overlap for parallel calls, and columns are in proportion', async () => {
  const run = await eventfulRun()
  const { page, step } = await open(run)
  const [order, parcel, refund] = await Promise.all(
    ['query_order', 'track_parcel', 'refund_order'].map((name) => step(name).locator('.track > i').boundingBox()),
  )
  expect(parcel.x).toBeLessThan(order.x + order.width)
  expect(refund.x).toBeGreaterThan(parcel.x + parcel.width)

  const heights = await page
    .locator('figure.model .columns > div')
    .evaluateAll((all) => all.map((one) => one.getBoundingClientRect().height))
  const sizes = run.rounds.map((round) => round.usage.inputTokens)
  expect(heights).toHaveLength(sizes.length)
  for (const [index, size] of sizes.entries())
    expect(heights[index] / Math.max(...heights)).toBeCloseTo(size / Math.max(...sizes), 1)
})

test('markup from a tool or a user is shown as text', async () => {
  const markup = '</pre><img src=x><script>console.log("ran")</script>'
  const { page, step, troubles } = await open(
    await runWith([calling('echo'), markup], [simple('echo', () => markup)], {}, markup),
  )
  expect(await page.locator('img, script').count()).toBe(0)
  expect(await step('echo').locator('pre').nth(1).textContent()).toBe(markup)
  expect(troubles).toEqual([])
})

test('a session fits a phone', async () => {
  const { page } = await open([await eventfulRun(), await runWith(['x'.repeat(500)])], {
    viewport: { width: 375, height: 700 },
  })
  expect(await page.locator('article').count()).toBe(2)
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(375)
})

test('among 1,000 calls, one click leaves the one that failed', async () => {
  const { page } = await open(await thousandCalls())
  expect(await page.locator('details').count()).toBe(1101)
  await page.getByLabel('Only troubles').check()
  expect(await page.locator('details:visible').count()).toBe(1)
  await page.locator('details:visible summary').click()
  expect(await page.locator('details:visible').innerText()).toContain('page 500 is broken')
})
