const PIECES_PER_JOIN = 128

/**
 * Collects a text that streams in small pieces. With `+=`, each piece would stay in memory at many times its size until
 * the text is read, and the garbage collector would keep copying them.
 */
export class TextBuilder {
  length = 0
  #joined = ''
  #pieces: string[] = []

  add(piece: string): this {
    this.length += piece.length
    if (this.#pieces.push(piece) >= PIECES_PER_JOIN) this.toString()
    return this
  }

  toString(): string {
    this.#joined += this.#pieces.join('')
    this.#pieces = []
    return this.#joined
  }
}
