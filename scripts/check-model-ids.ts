// Checks the model ids in the manual and the examples against the providers' SDKs, so that none is wrong or retired.
// Only openai 7 lists shutdown dates, so .ci/newest runs this as well.
import { readdirSync, readFileSync } from 'node:fs'
import { calcPrice } from '@pydantic/genai-prices'
import { report } from './support/checks.js'

/** An id in quotes, or after `--model`. Prose may name a family of models, such as GPT-5.4. */
const MODEL_ID =
  /(?:['"]|--model (?:\w+:)?)((?:[a-z-]+\.){0,2}(?:gpt-\d|o\d|claude-|gemini-|nova-|llama\d-|deepseek-)[\w.:-]*)/g
const UNLISTED = "is not in its provider's list of models"
const BEDROCK_ID = /^[a-z-]+\.[a-z]/

const read = (path: string): string => readFileSync(path, 'utf8')
const quoted = (text: string): string[] => [...text.matchAll(/['"]([\w.:-]+)['"]/g)].map(([, name]) => name as string)

const openAiTypes = read('node_modules/openai/resources/shared.d.ts')
const otherTypes = [
  '@anthropic-ai/sdk/resources/messages/messages',
  '@ai-sdk/openai/dist/index',
  '@ai-sdk/google/dist/index',
]
/** Each SDK declares its models as a union of strings. */
const listed = new Set([openAiTypes, ...otherTypes.map((file) => read(`node_modules/${file}.d.ts`))].flatMap(quoted))
const retiring = new Set(openAiTypes.match(/Deprecated values:[\s\S]*?\*\//g)?.flatMap(quoted))

/** DeepSeek has no SDK. The price data lists its models, but does not mark those that it has retired. */
const RETIRED_DEEPSEEK = /^deepseek-(chat|reasoner|r1|v3|v4-flash)/

function deepSeekProblem(id: string): string | undefined {
  // An id with a tag, such as `deepseek-r1:8b`, is one of Ollama's.
  if (id.includes(':')) return undefined
  const priced = calcPrice({}, id, { providerId: 'deepseek' })
  if (RETIRED_DEEPSEEK.test(id) || priced?.model.deprecated) return 'is deprecated'
  return priced?.model.id === id ? undefined : UNLISTED
}

function problemWith(id: string): string | undefined {
  if (id.startsWith('deepseek-')) return deepSeekProblem(id)
  // The Bedrock SDK has no list of models, so the price data stands in for one.
  const priced = calcPrice({}, id, BEDROCK_ID.test(id) ? { providerId: 'aws' } : {})
  if (retiring.has(id) || priced?.model.deprecated) return 'is deprecated'
  return (BEDROCK_ID.test(id) ? priced : listed.has(id)) ? undefined : UNLISTED
}

const files = [
  ...readdirSync('.').filter((name) => name.startsWith('README')),
  ...['docs', 'examples'].flatMap((folder) =>
    readdirSync(folder, { recursive: true }).map((name) => `${folder}/${name}`),
  ),
].filter((name) => /\.(md|ts)$/.test(name))
const uses = files.flatMap((file) => [...read(file).matchAll(MODEL_ID)].map(([, id]) => ({ file, id: id as string })))
const problems = uses.flatMap(({ file, id }) => {
  const problem = problemWith(id)
  return problem ? `${file}: ${id} ${problem}` : []
})

report(`${uses.length} model ids in ${files.length} files`, problems)
