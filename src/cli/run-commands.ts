import { diagnose } from '../inspect/diagnose.js'
import { amount, dollars, duration, oneLine, percent, plural } from '../inspect/format.js'
import { timelineHtml } from '../inspect/html/page.js'
import { sumOf } from '../inspect/results.js'
import { type Distribution, RunStats, type StatsSummary, type ToolStats } from '../inspect/stats.js'
import { clip, pad } from '../inspect/terminal.js'
import { timeline } from '../inspect/timeline.js'
import type { RunResult } from '../protocol/result.js'
import type { Usage } from '../protocol/usage.js'
import { isBackground } from '../runtime/internal-ids.js'
import { messageOf } from '../support/text.js'
import { type Command, complain, findingsText, misuse } from './command.js'
import { labelOf, type RunSource, sourceAt, sourcesAt } from './run-sources.js'
import { isStoreAddress } from './store-address.js'

const MAX_TOOLS_LISTED = 10

export const trace: Command = {
  usage: '<file or store>',
  summary: 'Show the timeline and diagnosis of a session or result file',
  takes: [1, 1],
  flags: {
    html: ['Print a self-contained page'],
    session: ['With a store: the session to show', 'id'],
    last: ['Only the latest run'],
    run: ['Only the run whose id starts with this', 'id'],
    all: ['Fold no steps of a long run'],
  },
  async run([path], { html, json, session, last, run: id = '', all }) {
    if (html && json) throw misuse('Pass --html or --json, not both.')
    // A run that was saved when it paused, and again when it ended, is shown once.
    const byId = new Map<string, RunResult>()
    const source = await sourceAt(path as string, session as string | undefined)
    for await (const run of source.runs()) {
      if (!run.runId.startsWith(id as string)) continue
      if (last) byId.clear()
      byId.set(run.runId, run)
    }
    const runs = [...byId.values()].map((result) => ({ result, findings: diagnose(result) }))
    if (!runs.length) throw misuse(`${source.name} holds no run${id ? ` whose id starts with ${id}` : ''}.`)
    const shown = ({ result, findings }: (typeof runs)[number]): string =>
      `${timeline(result, all ? { maxSteps: Infinity } : {})}\n\n${findingsText(findings)}`
    return { text: html ? timelineHtml([...byId.values()]) : runs.map(shown).join('\n\n\n'), json: runs }
  },
}

export const stats: Command = {
  usage: '<path or store>...',
  summary: 'Sum up the runs in stores, and in session and result files',
  takes: [1, Infinity],
  flags: {},
  async run(paths) {
    const { summary, unreadable } = await sumUp(paths)
    if (!summary.runs) throw misuse(`No runs were found in ${paths.map(labelOf).join(', ')}.`)
    const caveat = unreadable.length
      ? `\n\n${plural(unreadable.length, paths.some(isStoreAddress) ? 'session' : 'file')} could not be read to the end.`
      : ''
    return { text: statsText(summary) + caveat, json: { ...summary, unreadable }, troubled: unreadable.length > 0 }
  },
}

/**
 * A background sub-agent's run is in its own session, and also in the run that it reported to. So it is put off until
 * all others are read, and counts by itself only if it has not reported.
 */
async function sumUp(paths: string[]): Promise<{ summary: StatsSummary; unreadable: string[] }> {
  const totals = new RunStats()
  const unreadable = new Set<string>()
  const reportedTo = new Map<string, string>()
  const putOff = new Set<RunSource>()
  const isNews = newsFilter()
  const read = async (source: RunSource, takesBackground: boolean): Promise<void> => {
    try {
      for await (const run of source.runs()) {
        for (const { runId } of run.backgroundRuns ?? []) if (!reportedTo.has(runId)) reportedTo.set(runId, run.runId)
        if (isBackground(run.sessionId) && !takesBackground) putOff.add(source)
        else if (!reportedTo.has(run.runId) && isNews(run)) totals.add(withoutRepeatedReports(run, reportedTo))
      }
    } catch (error) {
      if (!unreadable.has(source.name)) complain(messageOf(error))
      unreadable.add(source.name)
    }
  }
  for (const path of paths) for await (const source of sourcesAt(path)) await read(source, false)
  for (const source of putOff) await read(source, true)
  return { summary: totals.summary(), unreadable: [...unreadable] }
}

/** After a rewind a task reports again, to another run. It counts only in the one that `reportedTo` names. */
function withoutRepeatedReports(run: RunResult, reportedTo: Map<string, string>): RunResult {
  const repeated = run.backgroundRuns?.filter(({ runId }) => reportedTo.get(runId) !== run.runId)
  if (!repeated?.length) return run
  const usage = { ...run.usage }
  for (const key of Object.keys(usage) as (keyof Usage)[])
    usage[key] = (usage[key] ?? 0) - sumOf(repeated, (task) => task.usage[key] ?? 0)
  return {
    ...run,
    usage,
    costUsd: run.costUsd && run.costUsd - sumOf(repeated, (task) => task.costUsd ?? 0),
    backgroundRuns: run.backgroundRuns?.filter((task) => !repeated.includes(task)),
  }
}

/** A run may be in several files, and at several stages. It is news only if it has been resumed since it was seen. */
function newsFilter(): (run: RunResult) => boolean {
  const resumesSeen = new Map<string, number>()
  return ({ runId, pauses }) => {
    if (pauses.length <= (resumesSeen.get(runId) ?? -1)) return false
    resumesSeen.set(runId, pauses.length)
    return true
  }
}

function statsText({ runs, stopReasons, usage, costUsd, ...summary }: StatsSummary): string {
  const row = (title: string, ...cells: (string | number)[]): string =>
    pad(clip(title, 29), 30) + cells.map((cell) => `${cell}`.padStart(10)).join('')
  const spread = (title: string, values: Distribution | undefined, format: (value: number) => string): string[] =>
    values?.count ? [row(title, ...[values.mean, values.p50, values.p90, values.p99, values.max].map(format))] : []
  const toolTable = (title: string, tools: ToolStats[]): string[] => {
    const rows = tools
      .slice(0, MAX_TOOLS_LISTED)
      .map(({ name, calls, failures, durationMs: { count, p50, p99 } }) =>
        row(name, calls, failures, percent(failures / calls), ...(count ? [p50, p99].map(duration) : [])),
      )
    return rows.length ? ['', row(title, 'calls', 'failures', 'rate', 'p50', 'p99'), ...rows] : []
  }
  const reasons = Object.entries(stopReasons).sort(([, a], [, b]) => b - a)
  const cached = percent(usage.cacheReadTokens / (usage.inputTokens || 1))
  const cost = costUsd ? `, ${dollars(costUsd.total)} for ${plural(costUsd.count, 'run')} with a price` : ''
  return [
    `${plural(runs, 'run')}: ${oneLine(reasons.map(([reason, count]) => `${count} ${reason}`).join(', '), 400)}`,
    `${amount(usage.inputTokens)} tokens in (${cached} cached), ${amount(usage.outputTokens)} out${cost}`,
    '',
    row('', 'mean', 'p50', 'p90', 'p99', 'max'),
    ...spread('rounds to finish', summary.rounds, (value) => value.toFixed(1)),
    ...spread('time per run', summary.durationMs, duration),
    ...spread('time per round', summary.modelMs, duration),
    ...spread('cost per run', costUsd, dollars),
    ...toolTable('most called', summary.tools),
    ...toolTable('most failing', summary.failingTools),
  ].join('\n')
}
