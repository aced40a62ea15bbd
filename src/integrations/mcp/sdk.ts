/** The official client package, which loads on demand. */
export type Sdk = typeof import('@modelcontextprotocol/client')
