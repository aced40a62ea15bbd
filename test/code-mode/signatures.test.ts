import { Agent, tool } from 'loopwright'
import { codeMode } from 'loopwright/code-mode'
import { ScriptedModel } from 'loopwright/testing'
import ts from 'typescript'
import { expect, test } from 'vitest'
import { z } from 'zod'
import { z as z3 } from 'zod/v3'

const define = (name, input, description = 'Does it.') => tool({ name, description, input, execute: () => 'ok' })

async function declarationsOf(tools) {
  const model = new ScriptedModel(['Done.'])
  await new Agent({ model, middleware: [codeMode({ tools })] })('Hi')
  const offered = model.requests[0]!.tools
  expect(offered.map(({ name }) => name)).toEqual(['run_code'])
  return offered[0]!.description.slice(offered[0]!.description.search(/^(type|declare) /m))
}

function typeErrors(text) {
  const options = { strict: true, noLib: true, types: [] }
  const host = ts.createCompilerHost(options)
  const library =
    'interface Array<T> { [index: number]: T }\ninterface Promise<T> {}\ntype Record<K extends string, V> = { [P in K]: V }'
  const file = ts.createSourceFile('script.ts', `${library}\n${text}`, ts.ScriptTarget.Latest)
  const program = ts.createProgram(['script.ts'], options, { ...host, getSourceFile: () => file })
  return [...program.getSyntacticDiagnostics(), ...program.getSemanticDiagnostics()].map(({ messageText }) =>
    ts.flattenDiagnosticMessageText(messageText, '\n'),
  )
}

test('a signature carries the descriptions, defaults and bounds', async () => {
  const input = z.object({ query: z.string().describe('Keywords.'), limit: z.int().min(1).default(10) })
  expect(await declarationsOf([define('search', input)])).toBe(
    [
      'declare const tools: {',
      '  /** Does it. */',
      '  search(input: { /** Keywords. */ query: string; /** @integer @default 10 @minimum 1 */ limit?: number }): Promise<any>',
      '}',
    ].join('\n'),
  )
})

test('TypeScript accepts the valid calls and refuses the others', async () => {
  const Tree = z.object({
    name: z.string(),
    get children() {
      return z.array(Tree).optional()
    },
  })
  const shape = z.discriminatedUnion('kind', [
    z.object({ kind: z.literal('dot'), at: z.tuple([z.number(), z.number()]) }),
    z.object({ kind: z.literal('text'), tags: z.array(z.enum(['a', 'b']).nullable()) }),
  ])
  const declarations = await declarationsOf([
    define('tree', z.object({ tree: Tree })),
    define(
      'draw-shape',
      z.object({ shape, 'x-y': z.record(z.string(), z.boolean()).optional() }),
      'Reads **/*.ts */ }',
    ),
    define('old', z3.object({ id: z3.string() })),
    define('plain', { type: 'object', properties: { id: { type: ['integer', 'null'] } }, required: ['id'] }),
  ])
  const calls = `
    tools.tree({ tree: { name: 'a', children: [{ name: 'b', children: [] }] } })
    tools['draw-shape']({ shape: { kind: 'text', tags: ['a', null] }, 'x-y': { on: true } })
    tools['draw-shape']({ shape: { kind: 'dot', at: [1, 2] } })
    tools.old({ id: '1' })
    tools.plain({ id: null })
    // @ts-expect-error
    tools.tree({ tree: { name: 'a', children: [{ name: 1 }] } })
    // @ts-expect-error
    tools['draw-shape']({ shape: { kind: 'text', tags: ['c'] } })
    // @ts-expect-error
    tools.old({})
    // @ts-expect-error
    tools.plain({ id: '1' })`
  expect(typeErrors(`${declarations}\n${calls}`)).toEqual([])
})

test('mistakes in the options are reported at once', () => {
  const one = define('one', z.object({}))
  expect(() => codeMode({ tools: [one, define('one', z.object({}))] })).toThrow('two tools are named "one"')
  expect(() => codeMode({ tools: [[one]] as never })).toThrow('"tools" must be a list')
  expect(() => codeMode({ tools: [one], maxMemoryBytes: 2 ** 32 })).toThrow('"maxMemoryBytes" must be')
})
