import { Agent } from 'undici'
import { contenderWith } from './loopwright.ts'

export const contender = contenderWith({ dispatcher: new Agent() })
