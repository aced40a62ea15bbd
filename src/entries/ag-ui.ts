export { type AgUiHandlerOptions, agUiHandler } from '../extensions/ag-ui/handler.js'
