/** Returns a function that calls `create` on its first call, and returns that value on every call. */
export function memoizeValue<Value>(create: () => Value): () => Value {
  return memoizeByKey<Value, void>(create);
}

/** Returns a function that calls `create` once for each distinct key. Results are never evicted. */
export function memoizeByKey<Value, Key = string>(create: (key: Key) => Value): (key: Key) => Value {
  const values = new Map<Key, Value>();
  return (key) => values.getOrInsertComputed(key, create);
}
