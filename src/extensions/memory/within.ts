/** Runs `work` with a signal that aborts with `outer` or after `ms`, and stops waiting for it at that moment. */
export async function within<Result>(
  ms: number,
  what: string,
  outer: AbortSignal | undefined,
  work: (signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  outer?.throwIfAborted()
  const controller = new AbortController()
  const stopped = new Promise<never>((_, reject) => {
    controller.signal.addEventListener('abort', () => reject(controller.signal.reason))
  })
  const abort = (): void => controller.abort(outer?.reason)
  const timer = setTimeout(() => controller.abort(new Error(`memory(): ${what} did not finish in ${ms / 1000} s.`)), ms)
  outer?.addEventListener('abort', abort)
  try {
    return await Promise.race([work(controller.signal), stopped])
  } finally {
    clearTimeout(timer)
    outer?.removeEventListener('abort', abort)
  }
}
