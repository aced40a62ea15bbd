import { expect, test } from 'vitest'
import { collect, setup } from './helpers.js'

const text = (value) => ({ type: 'text', text: value })
const image = { type: 'image', mediaType: 'image/png', data: 'iVBORw0KGgo=' }
const changing = (change) => {
  const middleware = [{ run: (request, next) => next({ input: change(request.input) }) }]
  const { agent } = setup(() => 'Done.', { middleware })
  return { agent, session: agent.session('s') }
}

test("a file's name that a hook removed is not stored", async () => {
  const { agent, session } = changing((input) => input.map(({ name, ...part }) => part))
  await session([text('Look.'), { ...image, name: 'ada-lovelace-passport.png' }])
  expect(JSON.stringify(await agent.store.read('s'))).not.toContain('passport')
  expect((await session.history())[0].typed).toEqual([text('Look.'), image])
})

test('the title of a file names its kind, whatever a hook put before it', async () => {
  const { agent, session } = changing((input) => [text('Notes.'), ...input])
  await session([image])
  expect((await agent.sessions()).sessions).toMatchObject([{ title: '[image]' }])
})

test('runStart has what the user typed, as steered does', async () => {
  const { session } = changing((input) => [text('Notes.'), ...input])
  for (const events of [await collect(session.stream('Hi')), await collect(session.attach())])
    expect(events[0]).toMatchObject({ type: 'runStart', typed: [text('Hi')] })
})
