import { Agent } from 'loopwright'
import { BedrockModel } from 'loopwright/bedrock'
import { expect, test, vi } from 'vitest'

// The SDK warns for the first client of a process, so this test needs a file of its own.
test("Bedrock prints no notice about Node's version, and leaves the environment as it was", async () => {
  const emitWarning = vi.spyOn(process, 'emitWarning')
  const before = { ...process.env }
  const handle = vi.fn(async () => ({ response: { statusCode: 403, headers: {}, body: new Uint8Array() } }))
  const credentials = { accessKeyId: 'a', secretAccessKey: 'b' }
  const clientConfig = { endpoint: 'http://127.0.0.1', credentials, requestHandler: { handle } }
  const model = new BedrockModel({ modelId: 'us.amazon.nova-2-lite-v1:0', region: 'us-east-1', clientConfig })
  await expect(new Agent({ model, retry: { attempts: 1 } })('Hi')).rejects.toThrow()
  expect(handle).toHaveBeenCalled()
  expect(emitWarning).not.toHaveBeenCalled()
  expect({ ...process.env }).toEqual(before)
})
