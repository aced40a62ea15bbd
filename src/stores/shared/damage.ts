import { AgentError } from '../../protocol/errors.js'

/** What `read` returns, or `undefined` if the session is damaged. Any other error is thrown. */
export async function unlessDamaged<Value>(read: () => Value | Promise<Value>): Promise<Value | undefined> {
  try {
    return await read()
  } catch (error) {
    if (error instanceof AgentError && error.code === 'store_corrupt') return undefined
    throw error
  }
}
