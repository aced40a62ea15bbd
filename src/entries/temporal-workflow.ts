export type { Turn, TurnAnswers, TurnDecisions, TurnStatus } from '../integrations/temporal/contract.js'
export {
  agentTurn,
  answerSignal,
  answerUpdate,
  decideSignal,
  decideUpdate,
  turnStatus,
} from '../integrations/temporal/workflow.js'
