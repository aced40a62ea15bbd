import { isRecord } from './objects.js'

const NETWORK_CODE =
  /^(ECONN(RESET|REFUSED|ABORTED)|E(TIMEDOUT|PIPE|NOTFOUND|AI_AGAIN|HOSTUNREACH|NETUNREACH|NETDOWN|NETRESET)|ESOCKETTIMEDOUT|UND_ERR_(SOCKET|CLOSED|\w+_TIMEOUT)|ERR_(NETWORK|SOCKET_\w*(CLOSED|TIMEOUT)\w*|STREAM_PREMATURE_CLOSE|HTTP2_(STREAM|SESSION|GOAWAY)_\w+)|Connection(Refused|Closed))$/
const NETWORK_NAME = /^(TimeoutError|AbortError|APIConnection(Timeout)?Error)$/
const NETWORK_MESSAGE =
  /^(fetch failed|failed to fetch|terminated$|socket hang up|network connection lost|connection terminated|load failed$)/i

/** A thrown value and the causes behind it, outermost first. */
export function causeChain(thrown: unknown): Record<string, unknown>[] {
  const chain: Record<string, unknown>[] = []
  for (let link = thrown; isRecord(link) && chain.length < 8; link = link.cause) chain.push(link)
  return chain
}

/** Whether a request timed out or lost its connection, in which case it may or may not have arrived. */
export function isNetworkFailure(thrown: unknown): boolean {
  const matches = (pattern: RegExp, value: unknown): boolean => typeof value === 'string' && pattern.test(value)
  return causeChain(thrown).some(
    (link) =>
      matches(NETWORK_CODE, link.code) ||
      matches(NETWORK_NAME, link.name) ||
      matches(NETWORK_NAME, link.constructor?.name) ||
      matches(NETWORK_MESSAGE, link.message),
  )
}

/** Reads the HTTP status of an error from the fields that common HTTP clients use. */
export function httpStatusOf(thrown: unknown): number | undefined {
  for (const link of causeChain(thrown)) {
    const response = isRecord(link.response) ? link.response : {}
    const metadata = isRecord(link.$metadata) ? link.$metadata : {}
    const places = [link.status, link.statusCode, response.status, response.statusCode, metadata.httpStatusCode]
    const status = places.find((value) => typeof value === 'number' && value >= 400 && value < 600)
    if (status) return status as number
  }
  return undefined
}
