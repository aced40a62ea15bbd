/** `chain`: each step takes the last one's result. `fanOut`: all steps run at once, and one more joins their results. */
export type Shape = 'chain' | 'fanOut'

export interface Workload {
  shape: Shape
  steps: number
  /** Each step is an agent whose model answers at once. Otherwise it is a function. */
  hasAgents: boolean
  /** Progress is saved to a store in memory after each step. */
  isRecorded: boolean
}

/** Builds a graph. The function that it returns runs it once, and returns the last step's result. */
export type GraphContender = (workload: Workload) => () => Promise<number>

/** The work of one step. A chain from 0, and the sum of a fan-out from 0, both come to the number of steps. */
export const work = async (value: number): Promise<number> => value + 1

/** What an agent's model answers to a prompt that ends with a number. */
export const replyTo = (prompt: string): string => String(Number(/\d*$/.exec(prompt.trim().slice(-9))?.[0]) + 1)

export const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0)

export const namesOf = (steps: number): string[] => Array.from({ length: steps }, (_, index) => `step-${index}`)
