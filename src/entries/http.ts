export type { ClientDecisions, ClientSession } from '../integrations/http/client-session.js'
export { answerFromText, inputFor, isTextStored, questionOf } from '../integrations/http/client-text.js'
export { digestOf } from '../integrations/http/digest.js'
export { HttpError } from '../integrations/http/errors.js'
export { eventsOf, framesResponse } from '../integrations/http/frames.js'
export {
  type Caller,
  callerOf,
  createHandler,
  type HandlerOptions,
  type Protocol,
  type User,
} from '../integrations/http/handler.js'
export { parseSessionId, type Servable, type UserSessions, userSessions } from '../integrations/http/user-sessions.js'
export { streamResponse } from '../integrations/web/event-stream.js'
