import { Agent, type Model, type Store, ToolError, type Workflow, workflow } from 'loopwright'
import { z } from 'zod'

/** Where reports are published. It can look a page up by the key that it was made with. */
export interface Site {
  publish(text: string, key: string): Promise<string>
  /** If there is no such page, it must also cancel the key, so that a request still on its way is refused. */
  findPage(key: string): Promise<string | undefined>
}

const MAX_DRAFTS = 3
const Plan = z.object({ questions: z.array(z.string()).length(5) })
const Review = z.object({ accepted: z.boolean(), comments: z.string() })

/** Plans, researches five questions at once, writes until the reviewer accepts, and publishes after an editor's sign-off. */
export function researchReport(model: Model, store: Store, site: Site): Workflow<string, string> {
  const planner = new Agent({
    name: 'planner',
    model,
    systemPrompt: 'Split the topic into five questions.',
    output: Plan,
  })
  const researcher = new Agent({ name: 'researcher', model, systemPrompt: 'Answer the question, with sources.' })
  const writer = new Agent({ name: 'writer', model, systemPrompt: 'Write a report from the notes.' })
  const reviewer = new Agent({ name: 'reviewer', model, systemPrompt: 'Review the report.', output: Review })

  return workflow({
    name: 'research-report',
    store,
    limits: { maxCostUsd: 5 },
    async run(flow, topic) {
      const plan = await flow.agent('plan', planner, topic)
      const findings = await Promise.all(
        plan.output.questions.map((question, index) => flow.agent(`research-${index}`, researcher, question)),
      )
      const notes = findings.map(({ text }) => text).join('\n')

      let request = notes
      for (let round = 1; round <= MAX_DRAFTS; round++) {
        const { text: draft } = await flow.agent(`write-${round}`, writer, request)
        const { output: review } = await flow.agent(`review-${round}`, reviewer, draft)
        if (!review.accepted) {
          request = `${notes}\n\nYour last draft:\n${draft}\n\nThe reviewer's comments:\n${review.comments}`
          continue
        }
        if (!(await flow.wait('sign-off', z.boolean(), { input: { draft } }))) return 'The editor rejected the report.'
        return flow.step('publish', ({ idempotencyKey }) => site.publish(draft, idempotencyKey), {
          // After a crash in the middle of this step, this finds out whether the page exists.
          async recover({ idempotencyKey }) {
            const url = await site.findPage(idempotencyKey)
            if (url === undefined) throw ToolError.cancelled('It was not published.')
            return url
          },
        })
      }
      return `The reviewer accepted none of ${MAX_DRAFTS} drafts.`
    },
  })
}
