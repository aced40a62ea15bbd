// `npm run docs:api` writes the API reference to api/. `npm run check:api` only checks the doc comments.
import { Converter, ReflectionKind } from 'typedoc'

/** Names each module by its import path instead of its source file. */
function importPaths(app) {
  app.converter.on(Converter.EVENT_CREATE_DECLARATION, (_context, reflection) => {
    if (!reflection.kindOf(ReflectionKind.Module)) return
    reflection.name = reflection.name === 'index' ? 'loopwright' : reflection.name.replace('entries', 'loopwright')
  })
}

export default {
  entryPoints: ['src/index.ts', 'src/entries/*.ts'],
  out: 'api',
  readme: 'none',
  includeVersion: true,
  plugin: [importPaths],
  navigation: { includeFolders: false },
  disableSources: true,
  excludeInternal: true,
  excludeProtected: true,
  excludeExternals: true,
  // Type errors are left to `npm run typecheck`.
  skipErrorChecking: true,
  // Helper types are not exported, on purpose. One that readers need to see has an @inline tag.
  validation: { notDocumented: true, invalidLink: true, notExported: false },
  // A field such as `type: 'text'` needs no comment, so properties are not on this list.
  requiredToBeDocumented: ['Class', 'Interface', 'TypeAlias', 'Variable', 'Function', 'Method', 'Accessor'],
  intentionallyNotDocumented: [
    // Methods of anonymous types, which the comment on their owner explains.
    'loopwright.DepsOf.__type.execute',
    'loopwright.Stored.__type.toJSON',
    'loopwright/mcp.serveMcpStdio.__type.close',
    'loopwright/mcp.McpAuthProvider.__type.token',
    'loopwright/mcp.McpAuthProvider.__type.tokens',
    'loopwright/mcp.McpAuthProvider.__type.clientInformation',
    'loopwright/otel.OtelOptions.tracerProvider.__type.getTracer',
    'loopwright/otel.OtelOptions.meterProvider.__type.getMeter',
    // These have a comment, which TypeDoc loses when a method passes through `Readonly`.
    'loopwright.Tool.toModel',
    'loopwright.NamedTool.toModel',
  ],
  treatWarningsAsErrors: true,
}
