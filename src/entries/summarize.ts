export { type SummarizeOptions, summarize } from '../extensions/summarize/summarize.js'
