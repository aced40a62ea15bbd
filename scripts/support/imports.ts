import { isBuiltin } from 'node:module'
import { posix } from 'node:path'
import ts from 'typescript'

/** The folders of src/, innermost first. A file may import from its own layer and from those before it. */
const LAYERS = [
  ['support'],
  ['protocol'],
  ['log', 'tools'],
  ['context', 'runtime'],
  ['loop'],
  ['models', 'stores'],
  ['agent'],
  ['workflow'],
  ['inspect', 'integrations', 'testing'],
  ['core.ts'],
  ['console'],
  ['cli', 'evals', 'entries', 'index.ts', 'extensions'],
]

/** All that `loopwright` itself may load, so that it runs anywhere and pulls in no provider. */
const CORE_PACKAGES = ['zod/v4/core', 'p-limit', 'p-retry']
const CORE_PACKAGES_ON_DEMAND = ['zod-to-json-schema', '@cfworker/json-schema', '@streamparser/json']

interface Import {
  /** A path within src/ for the project's own files, and otherwise a package or a built-in module. */
  target: string
  own: boolean
  when: 'never' | 'at once' | 'on demand'
}

const layerOf = (path: string): number => LAYERS.findIndex((layer) => layer.includes(path.split('/')[0] ?? ''))

function importsOf(path: string, text: string): Import[] {
  const found: Import[] = []
  const add = (name: ts.Node | undefined, when: Import['when']): void => {
    if (!name || !ts.isStringLiteralLike(name)) return
    const own = name.text.startsWith('.')
    const target = own ? posix.join(posix.dirname(path), name.text).replace(/\.js$/, '.ts') : name.text
    found.push({ target, own, when })
  }
  const visit = (node: ts.Node): void => {
    if (ts.isImportDeclaration(node)) add(node.moduleSpecifier, node.importClause?.isTypeOnly ? 'never' : 'at once')
    if (ts.isExportDeclaration(node)) add(node.moduleSpecifier, node.isTypeOnly ? 'never' : 'at once')
    if (ts.isImportTypeNode(node) && ts.isLiteralTypeNode(node.argument)) add(node.argument.literal, 'never')
    if (ts.isCallExpression(node) && node.expression.kind === ts.SyntaxKind.ImportKeyword)
      add(node.arguments[0], 'on demand')
    ts.forEachChild(node, visit)
  }
  visit(ts.createSourceFile(path, text, ts.ScriptTarget.Latest))
  return found
}

function directionProblems(path: string, imports: Import[]): string[] {
  if (layerOf(path) < 0) return [`src/${path} is in no known layer`]
  return imports.flatMap(({ target, own }) => {
    const outward = own ? layerOf(target) < 0 || layerOf(target) > layerOf(path) : /^loopwright(\/|$)/.test(target)
    return outward ? `src/${path} imports ${target}, which is further out` : []
  })
}

/** An extension uses only what an application could import, and only an entry point imports it. */
function extensionProblems(path: string, imports: Import[]): string[] {
  const extensionOf = (file: string): string | undefined => /^extensions\/([^/]+)/.exec(file)?.[1]
  const extension = extensionOf(path)
  return imports.flatMap(({ target, own }) => {
    if (!own || extensionOf(target) === extension) return []
    if (!extension) return path.startsWith('entries/') ? [] : `src/${path} imports ${target}, which is an extension`
    const isPublic = target === 'index.ts' || target === 'core.ts' || target.startsWith('entries/')
    return isPublic ? [] : `src/${path} imports ${target}, which is not part of the public API`
  })
}

/** Each cycle among the project's files, once. Imports of types count too. */
function cycleProblems(graph: Map<string, Import[]>): string[] {
  const problems: string[] = []
  const finished = new Set<string>()
  const visit = (path: string, trail: string[]): void => {
    if (trail.includes(path)) problems.push(`import cycle: ${[...trail.slice(trail.indexOf(path)), path].join(' -> ')}`)
    if (trail.includes(path) || finished.has(path)) return
    const targets = new Set(graph.get(path)?.flatMap(({ target, own }) => (own ? target : [])))
    for (const target of targets) visit(target, [...trail, path])
    finished.add(path)
  }
  for (const path of graph.keys()) visit(path, [])
  return problems
}

function coreProblems(graph: Map<string, Import[]>): string[] {
  const problems: string[] = []
  const reach = (roots: string[], follows: (entry: Import) => boolean): Set<string> => {
    const reached = new Set(roots)
    for (const path of reached) for (const entry of graph.get(path) ?? []) if (follows(entry)) reached.add(entry.target)
    return reached
  }
  const atStart = reach(['index.ts'], ({ when }) => when === 'at once')
  for (const path of reach(['index.ts'], ({ when }) => when !== 'never')) {
    for (const { target, own, when } of graph.get(path) ?? []) {
      if (own || when === 'never' || CORE_PACKAGES.includes(target)) continue
      if (CORE_PACKAGES_ON_DEMAND.includes(target) && (when === 'on demand' || !atStart.has(path))) continue
      problems.push(`src/${path} makes loopwright load the ${isBuiltin(target) ? 'built-in' : 'package'} ${target}`)
    }
  }
  return problems
}

/** The imports that go against the architecture. `sources` holds each file's text under its path within src/. */
export function importProblems(sources: Record<string, string>): string[] {
  const graph = new Map(Object.entries(sources).map(([path, text]) => [path, importsOf(path, text)]))
  return [
    ...[...graph].flatMap(([path, imports]) => directionProblems(path, imports)),
    ...[...graph].flatMap(([path, imports]) => extensionProblems(path, imports)),
    ...cycleProblems(graph),
    ...coreProblems(graph),
  ]
}
