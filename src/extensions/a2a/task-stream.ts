import { Artifact, type StreamResponse, type Task } from '@a2a-js/sdk'
import { eventsOf } from '../../entries/http.js'
import type { RunStream } from '../../index.js'
import { textIn } from './conventions.js'
import { ANSWER } from './task-view.js'

/** The updates of a task while its run is under way: the answer as it is written, and then the status that it ends in. */
export async function* updatesOf(
  { id: taskId, contextId }: Task,
  run: RunStream,
  signal: AbortSignal,
  readTask: () => Promise<Task>,
): AsyncGenerator<StreamResponse, void, undefined> {
  const about = { taskId, contextId, metadata: undefined }
  const chunk = (artifact: Artifact, append: boolean, lastChunk: boolean): StreamResponse => ({
    payload: { $case: 'artifactUpdate', value: { ...about, artifact, append, lastChunk } },
  })
  const textOf = (text: string): Artifact => Artifact.fromJSON({ artifactId: ANSWER, parts: [{ text }] })

  // Only the last reply is the answer, so the first chunk of each reply replaces what came before.
  let sent = ''
  for await (const event of eventsOf(run, signal)) {
    if (event.type === 'modelStart' || event.type === 'modelRetry') sent = ''
    if (event.type !== 'textDelta' || event.commentary) continue
    yield chunk(textOf(event.text), sent !== '', false)
    sent += event.text
  }
  if (signal.aborted) return

  const { artifacts, status } = await readTask()
  for (const artifact of artifacts) {
    const wasSent = sent !== '' && sent === textIn(artifact.parts)
    yield chunk(wasSent ? textOf('') : artifact, wasSent, true)
  }
  yield { payload: { $case: 'statusUpdate', value: { ...about, status } } }
}
