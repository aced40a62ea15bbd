import { Ajv2020 } from 'ajv/dist/2020.js'
import fc from 'fast-check'
import { Agent, tool } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'
import { describe, expect, it } from 'vitest'
import { z as z4 } from 'zod'
import { z as z3 } from 'zod/v3'
import { parseExactJson } from '../../src/tools/exact-json.js'

const REFUSED = Symbol('refused')
const BIG = '7301122334455667789'

const define = (input, execute = (_) => 0) => tool({ name: 't', description: 'd', input, execute })
const object = (properties, more = {}) => ({ type: 'object', properties, ...more })

/** What `execute` receives in a run. */
async function received(schema, input) {
  const given = []
  const model = new ScriptedModel([{ toolCalls: [{ name: 't', input }] }, 'Done.'])
  await new Agent({ model, tools: [define(schema, (value) => given.push(value))] })('Go.')
  return given.length ? given[0] : REFUSED
}

describe.each([
  ['zod 4', z4, (schema) => schema],
  ['zod 3', z3, (schema) => schema],
  // Without the copy, zod's own validator would come along.
  ['JSON Schema', z4, (schema) => structuredClone(z4.toJSONSchema(schema, { io: 'input' }))],
])('repair with %s', (_name, z, convert) => {
  const stop = z.object({ town: z.string(), nights: z.number() })
  const stops = [{ town: 'Eastmere', nights: 2 }]

  it.each([
    ['a list as JSON text', z.array(stop), JSON.stringify(stops), stops],
    ['text encoded twice', z.array(stop), JSON.stringify(JSON.stringify(stops)), stops],
    ['mistakes inside JSON text', z.array(stop), '["{\\"town\\":\\"Eastmere\\",\\"nights\\":\\"2\\"}"]', stops],
    ['a number as text', z.number(), ' -2.50', -2.5],
    ['false as text', z.boolean(), 'false', false],
    ["Python's False", z.boolean(), 'False', false],
    ['TRUE as text', z.boolean(), 'TRUE', true],
    ['a Python list', z.array(z.string()), "['a', 'None']", ['a', 'None']],
    [
      'a Python dict',
      stop.extend({ paid: z.boolean() }),
      "{'town': 'True', 'nights': 2, 'paid': True}",
      { town: 'True', nights: 2, paid: true },
    ],
    ['one number as text for a list', z.array(z.number()), '3', [3]],
    ['null as text', z.number().nullable(), 'null', null],
    ['an integer for text', z.string(), 123, '123'],
    ['a numeric choice as text', z.union([z.literal(1), z.literal(2)]), '2', 2],
    ['a choice in another case', z.enum(['celsius', 'kelvin']), 'Celsius', 'celsius'],
    ['one word for a list', z.array(z.string()), 'a.txt', ['a.txt']],
    ['one object for a list', z.array(stop), stops[0], stops],
    ['null for an optional field', z.string().optional(), null, undefined],
    ['null for a field with a default', z.boolean().default(true), null, true],
    ['text that is valid as it is', z.union([z.string(), z.array(z.number())]), '[1]', '[1]'],
    ['null that is valid as it is', z.string().nullable().optional(), null, null],
    ['digits that are valid as they are', z.string(), BIG, BIG],
  ])('reads %s', async (_, field, sent, expected) => {
    // `n` always needs a repair, which must not disturb a valid field.
    const schema = convert(z.object({ field, n: z.number() }))
    expect(await received(schema, { field: sent, n: '1' })).toEqual({ field: expected, n: 1 })
  })

  it('reads arguments that repeat the whole call, unless a field is called name', async () => {
    const sent = { name: 't', arguments: { id: 'A1' } }
    expect(await received(convert(z.strictObject({ id: z.string().optional() })), sent)).toEqual({ id: 'A1' })
    expect(await received(convert(z.object({ id: z.string(), name: z.string() })), sent)).toBe(REFUSED)
  })

  it('does not run a tool with arguments that name another one', async () => {
    const sent = { name: 'find', arguments: { id: 'A1' } }
    expect(await received(convert(z.object({ id: z.string() })), sent)).toBe(REFUSED)
    expect(await received(convert(z.strictObject({ id: z.string().optional() })), sent)).toBe(REFUSED)
  })

  it.each([
    ...['', '1,000', '007', '0x10', '5 kg', 'NaN', '1e999', '1e-999', BIG, '0.1000000000000000001', true, null].map(
      (sent) => [sent, z.number()],
    ),
    ...['yes', '0', 1, ''].map((sent) => [sent, z.boolean()]),
    ...['a,b', 'a b', "['it's']", '["a"', '', null].map((sent) => [sent, z.array(z.string())]),
    [`[${BIG}]`, z.array(z.number())],
    ['', z.number().optional()],
    [1.1, z.string()],
    ['2.5', z.number().int()],
    ['mbps', z.enum(['Mbps', 'MBps'])],
    ['1M', z.enum(['1m', '1h'])],
    ['MW', z.enum(['mW', 'kW'])],
    ['None', z.enum(['none', 'full']).nullable().default('full')],
    [{ DEBUG: null }, z.record(z.string(), z.string())],
    ['5', z.union([z.number(), z.array(z.number())])],
    [{ item: [] }, z.array(z.object({ town: z.string().optional() }))],
  ])('refuses %j (case %#)', async (sent, field) => {
    expect(await received(convert(z.object({ field })), { field: sent })).toBe(REFUSED)
  })

  it.each([
    ['{"orderId":"A1"}', { orderId: 'A1' }],
    [{ arguments: { orderId: 'A1' } }, { orderId: 'A1' }],
    [{ parameters: '{"orderId":"A1"}' }, { orderId: 'A1' }],
    [{ order_id: 'A1' }, { orderId: 'A1' }],
    [{ order_id: 'A1', OrderId: 'B2' }, undefined],
    [{ exclude: { orderId: 'A1' } }, undefined],
  ])('reads the whole arguments %j', async (sent, expected) => {
    expect((await define(convert(z.object({ orderId: z.string() }))).validate(sent)).value).toEqual(expected)
  })

  it.each([
    [{ note_id: 7 }, { noteId: 7 }],
    [{ arguments: { noteId: 7 } }, { noteId: 7 }],
    [{ arguments: { note_id: 7 } }, { noteId: 7 }],
    [{ value: { noteId: 'A7' } }, REFUSED],
    [{ arguments: { noteId: 7, remark: 'x' } }, REFUSED],
    [{ params: { noteId: 7 }, remark: 'x' }, REFUSED],
    [{ note_id: 7, noteId: 8 }, REFUSED],
    [{ note_id: 7, NoteID: 7 }, REFUSED],
  ])('does not ignore an optional field that is misspelt or wrapped: %j', async (sent, expected) => {
    expect(await received(convert(z.object({ noteId: z.number().optional() })), sent)).toEqual(expected)
  })

  it('takes a name as it is where the schema invites other fields', async () => {
    const row = z.object({ id: z.number().optional() }).catchall(z.number())
    expect(await received(convert(row), { ID: 7 })).toEqual({ ID: 7 })
  })

  it('corrects no name that three fields are spelt like', async () => {
    const schema = z.object({ aB: z.number().optional(), a_b: z.number().optional(), ab: z.number() })
    expect(await received(convert(schema), { AB: 1 })).toBe(REFUSED)
  })

  it('follows the tag of a union', async () => {
    const schema = z.discriminatedUnion('kind', [
      z.object({ kind: z.literal('name'), key: z.string() }),
      z.object({ kind: z.literal('id'), key: z.number() }),
    ])
    const sent = { value: '{"kind":"id","key":"7"}' }
    expect(await received(convert(schema), sent)).toEqual({ kind: 'id', key: 7 })
  })

  it('says why a long number is refused', async () => {
    const { problems } = await define(convert(z.object({ id: z.number() }))).validate({ id: BIG })
    expect(problems).toEqual([expect.stringMatching(`^id: ${BIG} .*exactly`)])
  })
})

describe.each([
  ['zod 4', z4],
  ['zod 3', z3],
])('%s loses nothing', (_name, z) => {
  const target = z.union([z.object({ id: z.number().positive() }), z.object({ olderThanDays: z.number().default(0) })])

  it.each([
    [{ value: { id: 'A7' } }, REFUSED],
    [{ value: { id: -1 } }, REFUSED],
    [{ value: { id: null } }, REFUSED],
    [{ value: { olderThanDays: 'x' } }, REFUSED],
    [{ value: 'A7' }, REFUSED],
    [{ value: { id: 7 }, dryRun: true }, REFUSED],
    [{ target: { id: 7 } }, REFUSED],
    [{ id: 'A7' }, REFUSED],
    [{}, REFUSED],
    [{ value: { id: '7' } }, { id: 7 }],
    [{ id: 7 }, { id: 7 }],
    [{ value: {} }, { olderThanDays: 0 }],
  ])('"delete one" does not become "delete all": %j', async (sent, expected) => {
    expect(await received(target, sent)).toEqual(expected)
  })

  it('guards a nested union and a typed answer too', async () => {
    expect(await received(z.object({ all: z.array(target) }), { all: [{ id: 'A7' }] })).toBe(REFUSED)
    const model = new ScriptedModel(['{"value":{"id":"A7"}}', '{"value":{"id":7}}'])
    expect((await new Agent({ model, output: target })('Which?')).output).toEqual({ id: 7 })
  })

  it('accepts a union that transforms its fields, has a field named value, or gets a field of another tag', async () => {
    const renamed = target.transform(({ id }) => ({ noteId: id }))
    expect(await received(renamed, { id: 7 })).toEqual({ noteId: 7 })
    const own = z.union([z.object({ value: z.number() }), z.object({ text: z.string() })])
    expect([await received(own, { value: 1 }), await received(own, { value: { value: 1 } })]).toEqual([
      { value: 1 },
      { value: 1 },
    ])
    const tagged = z.union([z.object({ kind: z.literal('a') }), z.object({ kind: z.literal('b'), n: z.number() })])
    expect(await received(tagged, { kind: 'a', n: 1 })).toEqual({ kind: 'a' })
  })

  it('corrects a name beside an unknown field, and under a transform', async () => {
    const note = z.object({ noteId: z.number().optional() })
    expect(await received(note, { note_id: 7, remark: 'x' })).toEqual({ noteId: 7 })
    const asList = note.transform(({ noteId }) => [noteId])
    expect(await received(asList, { note_id: 7 })).toEqual([7])
  })

  it('lets no coercion round a number', async () => {
    expect(await received(z.object({ id: z.coerce.number() }), { id: BIG })).toBe(REFUSED)
    expect(await received(z.object({ id: z.coerce.bigint() }), { id: BIG })).toEqual({ id: BigInt(BIG) })
  })
})

describe('plain JSON Schema', () => {
  const dryRun = { type: 'boolean', default: true }

  it.each([
    ['at the root', object({ dryRun }), {}, { dryRun: true }],
    ['only where nothing was sent', object({ dryRun }), { dryRun: false }, { dryRun: false }],
    ['to a required field', object({ dryRun }, { required: ['dryRun'] }), {}, { dryRun: true }],
    ['in lists', object({ jobs: { items: object({ dryRun }) } }), { jobs: [{}] }, { jobs: [{ dryRun: true }] }],
    ['inside a default', object({ how: object({ dryRun }, { default: {} }) }), {}, { how: { dryRun: true } }],
    [
      'through $ref and allOf',
      { allOf: [object({ dryRun: { $ref: '#/$defs/D' } })], $defs: { D: dryRun } },
      { value: {} },
      { dryRun: true },
    ],
    [
      'of the matching alternative',
      { anyOf: [object({ a: {}, n: { default: 1 } }), object({ b: {}, dryRun })] },
      { b: 1 },
      { b: 1, dryRun: true },
    ],
    [
      'unless they are invalid',
      object({ a: { type: 'string', default: null }, n: { minimum: 1, default: 0 }, dryRun }),
      {},
      { dryRun: true },
    ],
    ['once in a recursive schema', object({ next: { $ref: '#', default: {} } }), {}, { next: {} }],
  ])('applies defaults %s', async (_, schema, sent, expected) => {
    expect(await received(schema, sent)).toEqual(expected)
  })

  it('gives each call its own copy of a default', async () => {
    const { validate } = define(object({ tags: { type: 'array', default: [] } }))
    ;(await validate({})).value.tags.push('changed')
    expect((await validate({})).value).toEqual({ tags: [] })
  })

  it.each([
    [
      object(
        { n: { $ref: '#/definitions/N', maximum: 5 } },
        { $schema: 'http://json-schema.org/draft-07/schema#', definitions: { N: { type: 'number' } } },
      ),
      { n: 6 },
      REFUSED,
    ],
    [object({ at: { items: [{ type: 'number' }], additionalItems: false } }), { at: [1, 2] }, REFUSED],
    [object({ note: { type: 'string', nullable: true } }), { note: null }, { note: null }],
    [object({ link: { format: 'url' } }), { link: `http://${'a'.repeat(5_000)} ` }, REFUSED],
    [
      object({ deep: { $ref: '#/$defs/L' } }, { $defs: { L: { type: 'array', items: { $ref: '#/$defs/L' } } } }),
      { deep: 'x' },
      REFUSED,
    ],
  ])('enforces what the model was shown (case %#)', async (schema, sent, expected) => {
    expect(await received(schema, sent)).toEqual(expected)
  })

  it('names odd fields in its problems', async () => {
    const { problems } = await define(object({}, { additionalProperties: { type: 'null' } })).validate({
      'a/b c': 1,
      '\ud800': 1,
    })
    expect(problems).toContainEqual(expect.stringMatching(/^a\/b c: /))
  })

  it('shows only the definitions that are used', () => {
    const used = { 'A/1': { items: { $ref: '#/$defs/B/properties/b' } }, B: object({ b: { $ref: '#/$defs/A~11' } }) }
    const $defs = { ...used, C: { items: { $ref: '#/$defs/D' } }, D: {} }
    const body = object({ a: { $ref: '#/$defs/A~11' } })
    expect(define({ ...body, $defs, definitions: { E: {} } }).definition.inputSchema).toEqual({ ...body, $defs: used })
    expect(define({ $ref: '#/$defs/D', $defs }).definition.inputSchema.$defs).toEqual({ D: {} })
    const anchored = object({ a: { $ref: '#name' } }, { $defs: { N: { $anchor: 'name' } } })
    expect(define(anchored).definition.inputSchema).toEqual(anchored)
  })

  it('agrees with Ajv: valid values pass unchanged, and nothing invalid gets through', async () => {
    const key = fc.constantFrom('a', 'b', 'value')
    const scalar = fc.constantFrom(0, 1, 2.5, 'a', 'A', '1', 'true', '[1]', '{"a":1}', true, null)
    const json = fc.letrec((tie) => ({
      any: fc.oneof(
        { maxDepth: 2 },
        scalar,
        fc.array(tie('any'), { maxLength: 2 }),
        fc.dictionary(key, tie('any'), { noNullPrototype: true }),
      ),
    })).any
    const type = fc.constantFrom('string', 'number', 'integer', 'boolean', 'null')
    const schemas = (...leaves) =>
      fc.letrec((tie) => ({
        any: fc.oneof(
          { maxDepth: 3 },
          fc.oneof(
            fc.record({ type, minimum: fc.nat(2), default: scalar }, { requiredKeys: ['type'] }),
            scalar.map((one) => ({ enum: [one] })),
            ...leaves,
          ),
          tie('any').map((items) => ({ type: 'array', items })),
          fc.record(
            {
              type: fc.constant('object'),
              properties: fc.dictionary(key, tie('any')),
              required: fc.uniqueArray(key, { maxLength: 1 }),
              additionalProperties: fc.boolean(),
            },
            { requiredKeys: ['type', 'properties'] },
          ),
          fc
            .tuple(fc.constantFrom('anyOf', 'oneOf', 'allOf'), tie('any'), tie('any'))
            .map(([keyword, ...parts]) => ({ [keyword]: parts })),
        ),
      })).any
    const ajv = new Ajv2020({ strict: false, validateSchema: false, code: { optimize: false } })
    const seen = { valid: 0, repaired: 0, refused: 0 }
    await fc.assert(
      fc.asyncProperty(
        schemas(fc.constant({ $ref: '#/$defs/D' })),
        schemas(),
        fc.array(json, { minLength: 15, maxLength: 15 }),
        async (root, D, values) => {
          const schema = { ...root, $defs: { D } }
          const isValid = ajv.compile(schema)
          const made = define(schema)
          const isShownValid = ajv.compile(made.definition.inputSchema)
          for (const value of values) {
            const sent = root.type === 'object' ? value : { value }
            const outcome = await made.validate(sent)
            expect(isShownValid(sent)).toBe(isValid(value))
            if (isValid(value)) expect(outcome).toMatchObject({ value })
            if (!outcome.problems) expect(isValid(outcome.value)).toBe(true)
            seen[outcome.problems ? 'refused' : isValid(value) ? 'valid' : 'repaired']++
            const bare = await made.validate(value)
            if (!bare.problems) expect(isValid(bare.value)).toBe(true)
          }
        },
      ),
      { seed: 11, numRuns: 120 },
    )
    expect(Math.min(...Object.values(seen))).toBeGreaterThan(20)
  })
})

describe('numbers in JSON text', () => {
  it.each([
    BIG,
    '9007199254740993',
    '7301122334455668000',
    '-73011223344556672',
    '1e999',
    '1e-999',
    '1.000000000000000001',
    '9007199254740993.0',
  ])('%s keeps its digits', (digits) =>
    expect(parseExactJson(`{"a\\"${digits}\\\\":[${digits}]}`)).toEqual({ [`a"${digits}\\`]: [digits] }),
  )

  it('safe integers and all other doubles are read as numbers', () => {
    const number = fc.oneof(
      fc.double({ noNaN: true, noDefaultInfinity: true }).filter((n) => Math.abs(n) < 2 ** 53 || Math.abs(n) >= 1e21),
      fc.maxSafeInteger(),
    )
    fc.assert(
      fc.property(number, (value) => parseExactJson(JSON.stringify(value)) === value),
      { seed: 11, numRuns: 2_000 },
    )
    expect(parseExactJson('[0.10000000000000001, 1.50000000000000000000, 0e999]')).toEqual([0.1, 1.5, 0])
  })
})

describe.each(['anyOf', 'oneOf'])('a recursive %s with tags', (keyword) => {
  const operator = (tag) =>
    object({ args: { type: 'array', items: { $ref: '#/$defs/filter' } }, op: tag }, { required: ['op'] })
  const filter = {
    [keyword]: [
      operator({ const: 'and' }),
      operator({ enum: ['or', 'xor'] }),
      { $ref: '#/$defs/not' },
      { type: 'number' },
    ],
  }
  const schema = object(
    { filter: { $ref: '#/$defs/filter' }, both: { $ref: `#/$defs/filter/${keyword}/0/properties/args` } },
    { $defs: { filter, not: operator({ const: 'not' }) } },
  )
  const nested = (depth, leaf) => (depth ? { op: depth % 2 ? 'not' : 'or', args: [nested(depth - 1, leaf)] } : leaf)

  it('takes a deep value, and follows a reference into an alternative', async () => {
    const input = { filter: nested(10, 1), both: [1, nested(1, 2)] }
    expect(await received(schema, input)).toEqual(input)
  })

  it.each([
    ['a wrong type', { op: 'and', args: true }],
    ['an unknown tag', { op: 'nand' }],
    ['no tag', {}],
  ])('refuses %s deep inside a value', async (_what, leaf) => {
    expect((await define(schema).validate({ filter: nested(10, leaf) })).problems).not.toHaveLength(0)
  })

  it('reports the fields of only the alternative that the tag names', async () => {
    const variant = (kind, field) => object({ kind: { const: kind } }, { required: [field] })
    const shape = object({ shape: { [keyword]: [variant('circle', 'radius'), variant('square', 'side')] } })
    const problems = String((await define(shape).validate({ shape: { kind: 'square' } })).problems)
    expect(problems).toContain('"side"')
    expect(problems).not.toMatch(/radius|then|else/)
  })

  it('takes no tag from the wrong definition of a name that a part with an $id defines too', async () => {
    const variant = (kind) => object({ kind: { const: kind } })
    const union = { [keyword]: [{ $ref: '#/$defs/own' }, variant('square')] }
    const part = { $id: 'https://shapes.example/part', ...union, $defs: { own: variant('circle') } }
    const input = { shape: { kind: 'circle' } }
    expect(await received(object({ shape: part }, { $defs: { own: variant('star') } }), input)).toEqual(input)
  })

  it('still checks the alternatives in draft 4, which has no "if"', async () => {
    const old = { ...schema, $schema: 'http://json-schema.org/draft-04/schema#' }
    expect(await received(old, { filter: { op: 'and', args: true } })).toBe(REFUSED)
  })
})

describe('a zod union', () => {
  const operator = (op) => z4.object({ op: z4.literal(op), args: z4.array(filter) })
  const filter = z4.lazy(() => z4.union([operator('and'), operator('or'), z4.number()]))
  const nested = (op, depth) => (depth ? { op, args: [nested(op, depth - 1)] } : 'one')

  // Reading each path through these takes 2^40 steps.
  it.each(['or', 'xor'])('reports a mistake 40 levels below %s', async (op) => {
    const { problems } = await define(z4.object({ filter })).validate({ filter: nested(op, 40) })
    expect(problems[0]).toMatch(op === 'or' ? /^filter(\.args\.0){40}: / : /^filter\.op: /)
  })

  it.each([z4, z3])('reports the alternative that was meant, however many mistakes it holds', async (z) => {
    const rows = z.object({ rows: z.array(z.number()) })
    const schema = z.object({ data: z.union([z.string(), z.object({ url: z.string() }), rows]) })
    const { problems } = await define(schema).validate({ data: { rows: ['a', 'b'] } })
    expect(problems.map((line) => line.split(':')[0])).toEqual(['data.rows.0', 'data.rows.1'])
  })
})
