export { type AgentActivitiesOptions, agentActivities } from '../integrations/temporal/activities.js'
export type {
  AgentActivities,
  Turn,
  TurnAnswers,
  TurnDecisions,
  TurnStatus,
} from '../integrations/temporal/contract.js'
