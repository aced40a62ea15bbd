/**
 * Options with which `fetch` fails on a redirect. The Fetch standard then lets it skip its copy of the request and its
 * body, which is about a fifth of its CPU on Node.
 *
 * workerd refuses them, so the build imports this file as `#no-redirect`, which package.json maps to it only for Node.
 */
export const NO_REDIRECT: RequestInit = { redirect: 'error', window: null }
