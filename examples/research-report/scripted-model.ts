import { textOf } from 'loopwright'
import { ScriptedModel } from 'loopwright/testing'

const ASPECTS = ['cost', 'yield', 'safety', 'regulation', 'demand']

/** Stands in for a real model. It answers from the request alone, so any process can continue a run. */
export const scriptedModel = (): ScriptedModel =>
  new ScriptedModel(
    ({ system = '', messages }) => {
      const task = textOf(messages[0]?.content ?? [])
      if (system.startsWith('Split')) return JSON.stringify({ questions: ASPECTS.map((one) => `${task}: ${one}?`) })
      if (system.startsWith('Answer')) return `Notes on "${task}"`
      if (system.startsWith('Write')) return task.includes('comments') ? 'A report, with a summary.' : 'A report.'
      const accepted = task.includes('summary')
      return JSON.stringify({ accepted, comments: accepted ? 'Good.' : 'Add a summary.' })
    },
    { pricing: { input: 3, output: 15 } },
  )
