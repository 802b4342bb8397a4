// A module is what one directory of `src/` adds to the supervisor: a static definition, and an instance with state.
import { z } from 'zod';
import type { EventType, Transaction } from '../store/transaction.ts';
import type { Awaitable } from '../util/async.ts';
import type { Call } from './call.ts';
import type { Style } from './command-output.ts';
import type { BoundOperation, Operation } from './operation.ts';
import type { TimeShift } from './time-shift.ts';

/** The public API of a module. The build reads this definition without constructing the module. */
export interface ModuleDefinition<Context> {
  operations?: readonly Operation<Context>[];
  statusSections?: readonly StatusSection<Context>[];
  events?: readonly EventDefinition[];
}

export interface Lifecycle {
  /** Runs before the supervisor accepts calls. Subscribe to the store here, and not in the factory. */
  start?(): Awaitable<void>;
  /** Runs once a second, as a fallback for events. Must return quickly when there is no work. */
  tick?(): void;
  stop?(): Awaitable<void>;
  /** Runs before every operation, of any module. */
  beforeCall?(call: Call): Awaitable<void>;
  /** Runs after the wall clock was set back. The returned functions of all modules write in one transaction. */
  createTimeCorrection?(shift: TimeShift): Awaitable<(transaction: Transaction) => void>;
}

export interface Module extends Lifecycle {
  operations: readonly BoundOperation[];
  /** Maps each section name to the function that reads the section's data. */
  statusReaders: ReadonlyMap<string, (call: Call) => unknown>;
}

/** One part of `thrum status`. */
export interface StatusSection<Context, Output extends z.ZodType = z.ZodType> {
  /** The section's key in the JSON output. */
  name: string;
  /** Sections are printed in ascending order. */
  order: number;
  output(): Output;
  read(context: Context, call: Call): Awaitable<z.output<Output>>;
  /** Returns the text of the section, or an empty string to omit it. */
  format(data: z.output<Output>, style: Style): string;
}

export interface EventDefinition<Data = unknown> extends EventType<Data> {
  /** States when the event is emitted, for the reference. */
  description: string;
}

/** Binds the operations and status sections of `definition` to `context`. */
export function createModule<Context>(
  { operations = [], statusSections = [] }: ModuleDefinition<NoInfer<Context>>,
  context: Context,
  lifecycle: Lifecycle = {},
): Module {
  return {
    ...lifecycle,
    operations: operations.map((operation) => ({
      ...operation,
      run: (call, input) => operation.run(context, call, input),
    })),
    statusReaders: new Map(statusSections.map((section) => [section.name, (call) => section.read(context, call)])),
  };
}

export function defineStatusSection<Context, Output extends z.ZodType>(
  section: StatusSection<Context, Output>,
): StatusSection<Context, Output> {
  return section;
}

/** Defines the event `type`, whose data has the keys of `shape`. List the result in the module's definition. */
export function defineEvent<Shape extends z.ZodRawShape>(
  type: string,
  description: string,
  shape: Shape,
): EventDefinition<z.output<z.ZodObject<Shape>>> {
  return { type, description, schema: z.object(shape) };
}

/** Defines the top-level keys of `thrum.config.ts` that one module owns. The supervisor merges all sections. */
export function defineConfigSection<Shape extends z.ZodRawShape>(shape: Shape): z.ZodObject<Shape> {
  return z.object(shape);
}
