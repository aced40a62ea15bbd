/** Takes the place of no-redirect.ts on runtimes other than Node. */
export const NO_REDIRECT: RequestInit = {}
