// A row holds fields by position, without their names. A cell is 0 if its field has the usual value, and the zeros at the
// end of a row are left out. A cell is null if the row does not hold its field, which is then absent or has its name.
import { isRecord } from '../../support/objects.js'

export type Fields = Record<string, unknown>

/** Gives a field's usual value. It may read the fields of `entry` whose columns come earlier. */
type Usual<Known, Value> = (known: Known, entry: Fields) => Value

/** Converts between one field and its cell. `known` is what the earlier lines have said. */
export interface Column<Known> {
  name: string
  pack(value: unknown, known: Known, entry: Fields): unknown
  unpack(cell: unknown, known: Known, entry: Fields): unknown
}

/** How many fields an object has as JSON. */
export function sizeOf(object: Fields): number {
  let size = 0
  for (const name in object) if (object[name] !== undefined) size++
  return size
}

function invalid(name: string): never {
  throw new Error(`the "${name}" in its "$" is invalid`)
}

/** The cell is the value itself. By default the field is usually absent. */
export const plain = <Known>(name: string, usual: Usual<Known, unknown> = () => undefined): Column<Known> => ({
  name,
  pack(value, known, entry) {
    if (value === usual(known, entry)) return 0
    return value === undefined || value === 0 ? null : value
  },
  unpack: (cell, known, entry) => (cell === 0 ? usual(known, entry) : cell),
})

/** The cell is a number's difference from its usual value, which by default is 0. */
export const number = <Known>(name: string, usual: Usual<Known, number> = () => 0): Column<Known> => ({
  name,
  pack(value, known, entry) {
    if (typeof value !== 'number') return null
    const base = usual(known, entry)
    // With fractions, rounding can keep the difference from leading back to the value.
    return Number.isFinite(value - base) && base + (value - base) === value ? value - base : null
  },
  unpack: (cell, known, entry) => (typeof cell === 'number' ? usual(known, entry) + cell : invalid(name)),
})

/** The cell is a row of its own, for an object that has exactly these fields. 0 means that there is no object. */
export const nested = <Known>(name: string, columns: Column<Known>[]): Column<Known> => ({
  name,
  pack(value, known, entry) {
    if (value === undefined) return 0
    if (!isRecord(value) || sizeOf(value) !== columns.length) return null
    const row = columns.map((column) => column.pack(value[column.name], known, entry))
    const fits = columns.every((column, index) => row[index] !== null && value[column.name] !== undefined)
    return fits ? trimZeros(row) : null
  },
  unpack(cell, known, entry) {
    if (cell === 0) return undefined
    const value: Fields = {}
    unpackRow(Array.isArray(cell) ? cell : invalid(name), 0, columns, value, known, entry)
    return value
  },
})

export function trimZeros(row: unknown[], keep = 0): unknown[] {
  while (row.length > keep && row[row.length - 1] === 0) row.pop()
  return row
}

/** Sets the fields that a row holds, from its cell `first` on, in `target`. That is `entry` or an object within it. */
export function unpackRow<Known>(
  row: unknown[],
  first: number,
  columns: Column<Known>[],
  target: Fields,
  known: Known,
  entry: Fields,
): void {
  if (row.length > first + columns.length) throw new Error('its "$" has too many cells')
  let index = first
  for (const column of columns) {
    const cell = index < row.length ? row[index] : 0
    const value = cell === null ? undefined : column.unpack(cell, known, entry)
    if (value !== undefined) target[column.name] = value
    index++
  }
}
