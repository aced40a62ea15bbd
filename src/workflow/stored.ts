/**
 * The type of a value after it has been stored as JSON, which is how a step's result reaches the workflow's code.
 * A `Date`, a `bigint` and bytes become strings, a `Set` a list, and a `Map` an object. Methods are dropped.
 */
export type Stored<Value> = unknown extends Value
  ? Value
  : // biome-ignore lint/suspicious/noConfusingVoidType: a step may return nothing
    Value extends string | number | boolean | null | undefined | void
    ? Value
    : Value extends bigint | ArrayBuffer | Uint8Array | RegExp
      ? string
      : Value extends symbol | ((...args: never[]) => unknown)
        ? undefined
        : StoredObject<Value>

type StoredObject<Value> = Value extends { toJSON(): infer Json }
  ? Stored<Json>
  : Value extends ReadonlyMap<infer Key, infer Item>
    ? [Key] extends [string | number]
      ? Record<string, Stored<Item>>
      : unknown
    : Value extends ReadonlySet<infer Item>
      ? Stored<Item>[]
      : Value extends Error
        ? { name: string; message: string }
        : { [Key in keyof Value]: Stored<Value[Key]> }
