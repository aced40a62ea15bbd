import { existsSync } from 'node:fs'
import { delimiter, join } from 'node:path'
import { chromium } from 'playwright-core'

/** The installed Chromium, which makes no request of its own. */
export function launchBrowser() {
  const onPath = process.env.PATH.split(delimiter).map((folder) => join(folder, 'chromium'))
  const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync)
  if (!executablePath) throw new Error('Chromium is missing. Run .ci/browser, or set CHROMIUM to its path.')
  return chromium.launch({
    executablePath,
    args: ['--disable-background-networking', '--disable-component-update'],
  })
}
