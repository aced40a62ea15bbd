import type { Outcome, View } from './messages.js'

/**
 * All that runs in the browser: it shows the HTML that the server draws, and sends forms back. The function is served as
 * its own source, so it can use nothing from outside itself.
 */
function runInBrowser(): void {
  const REDRAW_MS = 60
  const byId = (id: string) => document.getElementById(id) as HTMLElement
  const sleep = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms))
  const sources = new WeakMap<Element, string>()
  const isGroup = (element: Element) => element.hasAttribute('data-group')
  let waiting = new AbortController()
  let version = ''
  /** What to do once the next view is drawn. */
  let afterDraw: (() => void) | undefined = () => byId('message')?.focus()

  function remember(element: Element): Element {
    if (isGroup(element)) for (const child of element.children) remember(child)
    else sources.set(element, element.outerHTML)
    return element
  }

  /** Leaves alone what has not changed, with its typed text, open sections and selection. */
  function update(parent: Element, next: ParentNode): void {
    const keyed = (from: ParentNode) => [...from.children].map((child, index) => [child.id || index, child] as const)
    const known = new Map(keyed(parent))
    const wanted = keyed(next).map(([key, child]) => {
      const old = known.get(key)
      if (!old || !isGroup(old) || !isGroup(child))
        return old && sources.get(old) === child.outerHTML ? old : remember(child)
      update(old, child)
      return old
    })
    const kept = new Set(wanted)
    for (const child of [...parent.children]) if (!kept.has(child)) child.remove()
    let at = parent.firstElementChild
    for (const child of wanted) {
      if (child === at) at = at.nextElementSibling
      else parent.insertBefore(child, at)
    }
  }

  function draw(id: string, source: string): void {
    const template = document.createElement('template')
    template.innerHTML = source
    const focused = document.activeElement as HTMLElement
    const isAtEnd = (pane: Element) => pane.scrollHeight - pane.scrollTop - pane.clientHeight < 40
    const scrolledUp = [...document.querySelectorAll('[data-follow]')].filter((pane) => !isAtEnd(pane))
    update(byId(id), template.content)
    for (const pane of document.querySelectorAll('[data-follow]'))
      if (!scrolledUp.includes(pane)) pane.scrollTop = pane.scrollHeight
    if (!focused.isConnected) (byId(focused.id) ?? byId('message'))?.focus({ preventScroll: true })
  }

  function notify(text: string, kind = ''): void {
    const notice = Object.assign(document.createElement('p'), { className: `toast ${kind}`, textContent: text })
    notice.onclick = () => notice.remove()
    byId('notices').replaceChildren(notice)
    setTimeout(() => notice.remove(), 12_000)
  }

  async function request(path: string, init: RequestInit) {
    const response = await fetch(path, init).catch(() => {
      throw new Error('The console has stopped. Start it again, and open the new address.')
    })
    if (!response.ok) throw new Error(await response.text())
    return response.json()
  }

  async function follow(): Promise<never> {
    for (;;) {
      waiting = new AbortController()
      const { signal } = waiting
      try {
        const view: View = await request(`view${location.search || '?'}&since=${version}`, { signal })
        if (signal.aborted) continue
        version = view.version ?? ''
        draw('alert', view.alert ?? '')
        if (view.html === undefined) continue
        draw('app', view.html)
        afterDraw?.()
        afterDraw = undefined
        await sleep(document.hidden ? 1_000 : REDRAW_MS)
      } catch (error) {
        if (signal.aborted) continue
        notify((error as Error).message, 'error')
        await sleep(3_000)
      }
    }
  }

  function go(query = location.search, then?: () => void): void {
    if (query !== location.search) history.pushState(null, '', query)
    afterDraw = then
    version = ''
    waiting.abort()
  }

  function showEnds(): void {
    for (const pane of document.querySelectorAll('[data-follow]')) pane.scrollTop = pane.scrollHeight
  }

  async function submit(form: HTMLFormElement, submitter: HTMLElement | null): Promise<void> {
    const fields = Object.fromEntries(new FormData(form, submitter)) as Record<string, string>
    if (form.getAttribute('method') === 'get') return go(`?${new URLSearchParams(fields)}`)
    if (form.ariaBusy === 'true') return
    const box = byId('message') as HTMLTextAreaElement
    const isSending = form.id === 'composer' && fields.action === 'send'
    if (isSending) box.value = ''
    else form.ariaBusy = 'true'
    try {
      const target = `act${form.getAttribute('action') ?? location.search}`
      const outcome: Outcome = await request(target, { method: 'POST', body: JSON.stringify(fields) })
      byId('notices').replaceChildren()
      if (outcome.notice) notify(outcome.notice)
      if (outcome.draft) box.value = outcome.draft
      if (outcome.go) box.focus()
      go(outcome.go, showEnds)
    } catch (error) {
      if (isSending) box.value = `${fields.text}${box.value}`
      notify((error as Error).message, 'error')
    } finally {
      form.ariaBusy = null
    }
  }

  document.addEventListener('submit', (event) => {
    event.preventDefault()
    void submit(event.target as HTMLFormElement, event.submitter)
  })

  document.addEventListener('click', (event) => {
    const link = (event.target as Element).closest('a[href^="?"]')
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return
    event.preventDefault()
    const query = link.getAttribute('href') as string
    const sessionIn = (search: string) => new URLSearchParams(search).get('session')
    const showStep = () => document.querySelector('.row[aria-current=true]')?.scrollIntoView({ block: 'nearest' })
    if (link.id === 'new') go(query, () => byId('message')?.focus())
    else go(query, sessionIn(query) === sessionIn(location.search) ? showStep : showEnds)
  })

  document.addEventListener('keydown', (event) => {
    const target = event.target as HTMLElement
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key]
    if (event.key === 'Escape') return byId('close')?.click()
    if (target.id === 'message' && event.key === 'Enter' && !event.shiftKey && !event.isComposing) {
      ;(byId('composer') as HTMLFormElement).requestSubmit()
    } else if (event.key === '/' && !target.matches('input, textarea')) byId('message')?.focus()
    else if (step && target.matches('a.row, .sessions a')) {
      const all = [...document.querySelectorAll<HTMLElement>(target.matches('.row') ? 'a.row' : '.sessions a')]
      all[all.indexOf(target) + step]?.focus()
    } else return
    event.preventDefault()
  })

  addEventListener('popstate', () => go(undefined, showEnds))
  void follow()
}

/** The page's script. A compiler that keeps the names of functions wraps each in a call to `__name`. */
export const SCRIPT = `{ const __name = (value) => value; (${runInBrowser})() }`
