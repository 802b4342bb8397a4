// `Hook` and `Port` let a module call a higher layer without importing it. The lower module declares and owns them.

/** An extension point with any number of listeners. Higher modules register in their factories. */
export class Hook<Args extends unknown[], Result = void> {
  readonly #listeners: ((...args: Args) => Result)[] = [];

  /** The listeners in registration order, for an owner that awaits each one or isolates their errors. */
  get listeners(): readonly ((...args: Args) => Result)[] {
    return this.#listeners;
  }

  register(listener: (...args: Args) => Result): void {
    this.#listeners.push(listener);
  }

  /** Calls each listener with `args`, and returns their results. An error propagates, and skips the later listeners. */
  call(...args: Args): Result[] {
    return this.#listeners.map((listener) => listener(...args));
  }
}

/** An interface with one implementation at a time. `current` is the no-op default until a higher module connects. */
export class Port<Implementation> {
  readonly #defaultImplementation: Implementation;
  #implementation: Implementation | undefined;

  constructor(defaultImplementation: Implementation) {
    this.#defaultImplementation = defaultImplementation;
  }

  get current(): Implementation {
    return this.#implementation ?? this.#defaultImplementation;
  }

  get isConnected(): boolean {
    return this.#implementation !== undefined;
  }

  /**
   * Installs `implementation`. Disposing of the result restores the default, unless another has been installed
   * since.
   */
  connect(implementation: Implementation): Disposable {
    this.#implementation = implementation;
    return {
      [Symbol.dispose]: () => {
        if (this.#implementation === implementation) this.#implementation = undefined;
      },
    };
  }
}
