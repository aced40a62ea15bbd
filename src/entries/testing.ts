export { casesFrom } from '../evals/cases.js'
export { type EvaluateOptions, evaluate } from '../evals/evaluate.js'
export { type JudgeOptions, judge } from '../evals/judge.js'
export { evalHtml } from '../evals/report.js'
export type {
  CaseReport,
  EvalCase,
  EvalReport,
  Expectation,
  ExpectedCall,
  Score,
  Scorer,
  ScorerInput,
  Trial,
  Verdict,
} from '../evals/types.js'
export { type CallToolOptions, callTool, type ToolTestResult } from '../testing/call-tool.js'
export {
  type ModelContractCheck,
  type ModelHarness,
  type ModelUnderTest,
  modelConformance,
  type ProviderReply,
} from '../testing/model-conformance.js'
export { replay } from '../testing/replay.js'
export { ReplayModel, type ReplayOptions } from '../testing/replay-model.js'
export {
  type Script,
  ScriptedModel,
  type ScriptedModelOptions,
  type ScriptedReply,
  type ScriptedTurn,
} from '../testing/scripted-model.js'
export { type StoreCheck, type StoreHarness, storeConformance } from '../testing/store-conformance.js'
