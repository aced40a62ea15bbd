import { createInterface } from 'node:readline'

/** The user's side of the conversation. */
export interface Terminal {
  /** Shows a prompt and returns the next line, or `undefined` once the input has ended. */
  ask(prompt: string): Promise<string | undefined>
  /** Listens for lines that are typed while nothing is being asked. */
  onInterjection(listener: (line: string) => void): void
}

/** Control characters, and those that reorder text. With them, a model or a command could fake what the user sees. */
const UNSAFE = /(?![\n\t])[\p{Cc}\p{Bidi_Control}]/gu

const visible = (text: string): string => text.replaceAll('\r\n', '\n').replace(UNSAFE, '\ufffd')

/** Writes text that came from a model or a command. */
export function print(text: string): void {
  process.stdout.write(visible(text))
}

/** A terminal on the standard input and output. */
export function openTerminal(): Terminal {
  const input = createInterface({ input: process.stdin, output: process.stdout })
  let answer: ((line?: string) => void) | undefined
  let interject = (_line: string): void => {}
  let ended = false
  input.on('line', (typed) => {
    const [line, waiting] = [typed.trim(), answer]
    answer = undefined
    input.setPrompt('')
    if (waiting) waiting(line)
    else if (line) interject(line)
  })
  input.on('close', () => {
    ended = true
    answer?.()
  })
  // Every step is already in the store, and running commands end with this process, so there is nothing to clean up.
  input.on('SIGINT', () => process.exit(130))

  return {
    async ask(prompt) {
      print('\n')
      if (ended) return undefined
      input.setPrompt(visible(prompt))
      input.prompt()
      return new Promise((resolve) => {
        answer = resolve
      })
    },
    onInterjection(listener) {
      interject = listener
    },
  }
}
