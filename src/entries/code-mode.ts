export { type CodeModeOptions, codeMode } from '../extensions/code-mode/code-mode.js'
