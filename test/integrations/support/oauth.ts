/** Options for `connectMcp` with an OAuth provider that keeps its state in memory, and a user who agrees at once. */
export function browserSignIn({ clientMetadataUrl = undefined, registered = undefined } = {}) {
  const redirectUrl = 'http://127.0.0.1:9/callback'
  const saved = { client: registered, tokens: undefined, verifier: '', discovery: undefined, page: undefined }
  const save = (name) => (value) => void Object.assign(saved, { [name]: value })
  return {
    authProvider: {
      redirectUrl,
      clientMetadataUrl,
      clientMetadata: { client_name: 'test', redirect_uris: [redirectUrl] },
      clientInformation: () => saved.client,
      saveClientInformation: save('client'),
      tokens: () => saved.tokens,
      saveTokens: save('tokens'),
      codeVerifier: () => saved.verifier,
      saveCodeVerifier: save('verifier'),
      discoveryState: () => saved.discovery,
      saveDiscoveryState: save('discovery'),
      redirectToAuthorization: save('page'),
    },
    waitForRedirect: async () => (await fetch(saved.page, { redirect: 'manual' })).headers.get('location'),
  }
}
