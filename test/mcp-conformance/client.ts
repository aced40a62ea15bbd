// The client that the MCP conformance suite starts for each scenario, with the server's URL as its last argument.
// It is an ordinary application: an agent calls each tool once, and a user signs in and accepts every form.
import {
  ClientCredentialsProvider,
  CrossAppAccessProvider,
  PrivateKeyJwtProvider,
  requestJwtAuthorizationGrant,
} from '@modelcontextprotocol/client'
import { Agent } from 'loopwright'
import { connectMcp } from 'loopwright/mcp'
import { ScriptedModel } from 'loopwright/testing'
import { browserSignIn } from '../integrations/support/oauth.js'

const given = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? '{}')
const scenario = process.env.MCP_CONFORMANCE_SCENARIO ?? ''
const credentials = { clientId: given.client_id, clientSecret: given.client_secret }

function auth() {
  if (!scenario.startsWith('auth/')) return {}
  if (scenario === 'auth/client-credentials-basic') return { authProvider: new ClientCredentialsProvider(credentials) }
  if (scenario === 'auth/client-credentials-jwt') {
    const key = { privateKey: given.private_key_pem, algorithm: given.signing_algorithm }
    return { authProvider: new PrivateKeyJwtProvider({ clientId: given.client_id, ...key }) }
  }
  if (scenario === 'auth/cross-app-access-complete-flow') {
    const identity = {
      tokenEndpoint: given.idp_token_endpoint,
      idToken: given.idp_id_token,
      clientId: given.idp_client_id,
    }
    const assertion = async ({ authorizationServerUrl: audience, resourceUrl: resource }) =>
      (await requestJwtAuthorizationGrant({ ...identity, audience, resource })).jwtAuthGrant
    return { authProvider: new CrossAppAccessProvider({ ...credentials, assertion }) }
  }
  return browserSignIn({
    // The suite compares this client id with the one it expects. Nothing fetches it.
    clientMetadataUrl: 'https://conformance-test.local/client-metadata.json',
    registered: given.client_id && { client_id: given.client_id, client_secret: given.client_secret },
  })
}

const mcp = await connectMcp({ url: process.argv.at(-1), elicitation: true, ...auth() })
try {
  const calls = mcp.tools.map(({ name }) => ({
    toolCalls: [{ name, input: name === 'add_numbers' ? { a: 2, b: 3 } : {} }],
  }))
  const agent = new Agent({ model: new ScriptedModel([...calls, 'Done.']), tools: mcp.tools })
  let result = await agent('Call each tool.')
  while (result.pending.length) result = await agent.resume({ answers: { [result.pending[0].id]: {} } })
  const failed = result.toolCalls.filter(({ status }) => status !== 'ok')
  if (failed.length) throw new Error(`Calls failed: ${JSON.stringify(failed)}`)
} finally {
  await mcp.close()
}
