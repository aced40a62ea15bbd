import { researchReport } from '../../../examples/research-report/report.js'
import * as research from '../../../examples/research-report/scripted-model.js'
import * as triage from '../../../examples/support-triage/scripted-model.js'
import { supportTeam } from '../../../examples/support-triage/team.js'
import { journal } from '../../stores/support/shop.js'

/** Runs an example to its end as a client would, approving what is asked. It is safe to repeat. */
export async function finishExample(name, { store, dir, id }) {
  const world = journal(dir, id)
  const act = async (_what, key) => {
    world.add(key)
    return 'done'
  }
  const find = async (key) => (world.lines().includes(key) ? 'done' : undefined)
  const model = { triage, research }[name].scriptedModel()
  const owner =
    name === 'triage'
      ? supportTeam(model, store, { refund: act, findRefund: find })
      : researchReport(model, store, { publish: act, findPage: find })

  const session = owner.session(id)
  let result = await session('Order A123 arrived broken.', { requestId: 'r' })
  while (result.stopReason === 'paused') {
    const [{ id, kind }] = result.pending
    result = await session.resume(
      kind === 'answer' ? { answers: { [id]: true } } : { decisions: { [id]: { approved: true } } },
    )
  }
  return { result, modelCalls: model.requests.length, sideEffects: world.lines().length }
}
