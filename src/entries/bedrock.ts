export { agentCoreHandler } from '../extensions/agent-core/handler.js'
export { BedrockModel, type BedrockModelOptions } from '../models/bedrock/model.js'
