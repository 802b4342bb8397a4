import { useState } from 'preact/hooks';
import { serializeError } from '../../src/util/errors.ts';
import type { Inputs, Outputs, Queued } from '../../types/index.d.ts';
import { callOperation, type OperationName } from './feed.ts';
import { Signal } from './signal.ts';

export interface Toast {
  text: string;
  isError: boolean;
}

const TOAST_DURATION_MS = 8000;
const MAX_TOAST_COUNT = 4;

export const toasts = new Signal<readonly Toast[]>([]);

/**
 * Shows `text` in a toast for `TOAST_DURATION_MS`. If `isError` is true, the toast stays until the user dismisses it.
 */
export function showToast(text: string, isError = false): void {
  const newToast = { text, isError };
  toasts.set([...toasts.value.filter((other) => other.text !== text), newToast].slice(-MAX_TOAST_COUNT));
  if (!isError) setTimeout(() => dismissToast(newToast), TOAST_DURATION_MS);
}

/** Calls the operation `name`. Shows a toast for each warning, and for a call that was queued for another machine. */
export async function performOperation<Name extends OperationName>(
  name: Name,
  input: Inputs[Name],
): Promise<Outputs[Name]> {
  const output = await callOperation(name, input, showToast);
  if (isQueued(output)) showToast(output.message);
  return output;
}

export function isQueued(output: object): output is Queued {
  return 'idempotency_key' in output;
}

export function dismissToast(dismissedToast: Toast): void {
  toasts.set(toasts.value.filter((other) => other !== dismissedToast));
}

export function formatError(error: unknown): string {
  const { message, hint } = serializeError(error);
  return `${message} ${hint}`;
}

/** A task that the user started. A string result is shown in a toast. */
export type Action = () => Promise<unknown>;

export function useAction(
  onError = (text: string): void => showToast(text, true),
): [isBusy: boolean, run: (action: Action) => Promise<void>] {
  const [isBusy, setBusy] = useState(false);
  const runAction = async (action: Action): Promise<void> => {
    if (isBusy) return;
    setBusy(true);
    try {
      const outcome = await action();
      if (typeof outcome === 'string') showToast(outcome);
    } catch (error) {
      onError(formatError(error));
    } finally {
      setBusy(false);
    }
  };
  return [isBusy, runAction];
}
