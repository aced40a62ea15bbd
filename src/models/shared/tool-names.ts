import type { Message } from '../../protocol/messages.js'
import type { ModelRequest, ModelResponse } from '../../protocol/model.js'
import { type Aliases, aliasesFor } from './property-names.js'
import type { SchemaDialect } from './schema-dialects.js'
import { variantOf } from './variants.js'

function toolAliases({ tools }: ModelRequest, { legalToolName }: SchemaDialect): Aliases | undefined {
  if (!legalToolName || tools.every(({ name }) => legalToolName.test(name))) return undefined
  return aliasesFor(
    tools.map(({ name }) => name),
    legalToolName,
  )
}

/** A request in which each tool whose name the provider would refuse has an alias, also in the history. */
export function withLegalToolNames(request: ModelRequest, dialect: SchemaDialect): ModelRequest {
  const aliases = toolAliases(request, dialect)
  if (!aliases) return request
  const rename = <Named extends { name: string }>(named: Named): Named =>
    aliases.has(named.name) ? { ...named, name: aliases.get(named.name) } : named
  const key = `tools ${[...aliases]}`
  const messages = request.messages.map((message): Message => {
    if (message.role === 'tool' && aliases.has(message.name)) return variantOf(message, key, () => rename(message))
    if (message.role !== 'assistant') return message
    const content = message.content.map((part) => (part.type === 'toolCall' ? rename(part) : part))
    return content.every((part, at) => part === message.content[at])
      ? message
      : variantOf(message, key, () => ({ content }))
  })
  const { tools, toolChoice: choice } = request
  return {
    ...request,
    messages,
    tools: tools.map(rename),
    toolChoice: typeof choice === 'object' ? rename(choice) : choice,
  }
}

/** Gives the calls in a response the real names of their tools, in place. `request` is the original one. */
export function restoreToolNames({ content }: ModelResponse, request: ModelRequest, dialect: SchemaDialect): void {
  for (const [name, alias] of toolAliases(request, dialect) ?? []) {
    for (const part of content) if (part.type === 'toolCall' && part.name === alias) part.name = name
  }
}
