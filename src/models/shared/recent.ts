const CAPACITY = 256

/** Returns the cached value for `key`, creating it if needed. The oldest entry is evicted when the cache is full. */
export function recent<Value>(cache: Map<string, Value>, key: string, make: () => Value): Value {
  let value = cache.get(key)
  if (value === undefined) {
    value = make()
    if (cache.size >= CAPACITY) cache.delete(cache.keys().next().value as string)
    cache.set(key, value)
  }
  return value
}
