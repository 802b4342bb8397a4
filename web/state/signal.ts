import { useLayoutEffect, useState } from 'preact/hooks';

/** An observable value. A component that reads it with `useSignal` re-renders when the value changes. */
export class Signal<T> {
  readonly #listeners = new Set<(value: T) => void>();
  value: T;

  constructor(value: T) {
    this.value = value;
  }

  set(value: T): void {
    this.value = value;
    for (const listener of this.#listeners) listener(value);
  }

  subscribe(listener: (value: T) => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }
}

export function useSignal<T>(signal: Signal<T>): T {
  const [, setRenderedValue] = useState(signal.value);
  useLayoutEffect(() => {
    setRenderedValue(signal.value);
    return signal.subscribe(setRenderedValue);
  }, [signal]);
  return signal.value;
}
