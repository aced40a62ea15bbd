export { withBackgroundRuns } from '../inspect/background.js'
export { type Change, compareRuns, type RunComparison } from '../inspect/compare.js'
export { type DiagnosisCode, diagnose } from '../inspect/diagnose.js'
export type { Finding } from '../inspect/finding.js'
export { type TimelineHtmlOptions, timelineHtml } from '../inspect/html/page.js'
export { type LintCode, lintTools, type Toolset } from '../inspect/lint.js'
export {
  type ConsoleLoggerOptions,
  consoleLogger,
  type Logger,
  type LoggerOptions,
  structuredLogger,
} from '../inspect/loggers.js'
export { type ReviewCode, type ReviewOptions, reviewTools } from '../inspect/review.js'
export { type Distribution, RunStats, type StatsSummary, type ToolStats } from '../inspect/stats.js'
export { type TimelineOptions, timeline } from '../inspect/timeline.js'
