import type { Finding } from '../inspect/finding.js'
import { duration, printable } from '../inspect/format.js'
import { lintTools, type Toolset } from '../inspect/lint.js'
import { reviewTools } from '../inspect/review.js'
import { checkModel } from '../models/check.js'
import type { Model } from '../protocol/model.js'
import { is } from '../protocol/options.js'
import type { AnyTool } from '../protocol/tool.js'
import { defined, isRecord } from '../support/objects.js'
import { type Command, type Flags, findingsText, misuse } from './command.js'
import { hasDotEnv, loadModule } from './modules.js'

type Exported = Partial<Toolset & AnyTool & { model: Model }>

const EXPORT_ONE = 'Export one. For a workflow, export those that its steps use.'

/** Runs a module and returns what it exports, with lists and plain objects (as CommonJS exports) opened. */
export async function exportsOf(path: string): Promise<Exported[]> {
  const module = await loadModule(path)
  const values = Object.values(module).flatMap((value) => [value, ...(isRecord(value) ? Object.values(value) : [])])
  return [...new Set(values.flat())].filter(Boolean) as Exported[]
}

async function modelFrom({ provider, model, region, 'base-url': baseURL }: Flags): Promise<Model> {
  const options = defined({ modelId: model, region, baseURL }) as { modelId: string }
  if (model && provider === 'openai') return new (await import('../entries/openai.js')).OpenAIModel(options)
  if (model && provider === 'anthropic') return new (await import('../entries/anthropic.js')).AnthropicModel(options)
  if (model && provider === 'bedrock') return new (await import('../entries/bedrock.js')).BedrockModel(options)
  throw misuse(
    'Pass a module that exports an agent or a model, or --provider (openai, anthropic, bedrock) and --model.',
  )
}

async function modelsIn(path: string): Promise<Model[]> {
  const models = (await exportsOf(path)).map((value) => value.model ?? value).filter(is.model.test) as Model[]
  if (!models.length) throw misuse(`${path} exports no agent and no model. ${EXPORT_ONE}`)
  return [...new Set(models)]
}

export const doctor: Command = {
  usage: '[module]',
  summary: 'Check credentials, access and network with one small model call',
  takes: [0, 1],
  flags: {
    provider: ['openai, anthropic or bedrock, in place of a module', 'name'],
    model: ["The provider's id of the model", 'id'],
    'base-url': ['The endpoint, for openai and anthropic', 'url'],
    region: ['The AWS region, for bedrock', 'name'],
  },
  async run([path], flags) {
    if (path && Object.keys(doctor.flags).some((name) => flags[name])) throw misuse('Pass a module or flags, not both.')
    const models = path ? await modelsIn(path) : [await modelFrom(flags)]
    const checks = await Promise.all(models.map(async (model) => ({ model: model.id, ...(await checkModel(model)) })))
    const lines = checks.map(({ model, ok, cause, message, fix, durationMs }) =>
      ok ? `✓ ${model} answered in ${duration(durationMs)}` : `✗ ${model}: ${cause}\n  ${message}\n  Fix: ${fix}`,
    )
    const troubled = checks.some((check) => !check.ok)
    // With --provider nothing of the project is trusted: its .env could send the shell's key to another server.
    if (troubled && !path && hasDotEnv())
      lines.push('  .env was not read. Export its variables, or pass the module of your agent.')
    return { text: printable(lines.join('\n')), json: checks, troubled }
  },
}

export const lint: Command = {
  usage: '<module>',
  summary: 'Check the tools of the agents that a module exports',
  takes: [1, 1],
  flags: { review: ["Also ask the agent's own model, which costs a call"] },
  async run([path], { review }) {
    const values = await exportsOf(path as string)
    const agents = values.filter((value) => value.model && Array.isArray(value.tools))
    const attached = new Set<unknown>(agents.flatMap((agent) => agent.tools))
    const loose = values.filter((value) => value.definition && !attached.has(value)) as AnyTool[]
    if (!agents.length && !loose.length) throw misuse(`${path} exports no agent and no tool. ${EXPORT_ONE}`)
    if (review && !agents.length) throw misuse(`--review needs a model, and ${path} exports no agent. Export one.`)

    const all: Finding[] = lintTools({ tools: loose })
    for (const agent of agents as (Toolset & { model: Model })[]) {
      all.push(...lintTools(agent), ...(review ? await reviewTools(agent, { model: agent.model }) : []))
    }
    // Agents may share a tool.
    const findings = [...new Map(all.map((finding) => [finding.message, finding])).values()]
    return { text: findingsText(findings), json: findings, troubled: findings.length > 0 }
  },
}
