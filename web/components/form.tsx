import type { ComponentChildren, VNode } from 'preact';
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import { formatError, showToast, useAction } from '../state/actions.ts';
import { Signal, useSignal } from '../state/signal.ts';
import { MessageText } from './text.tsx';

/** The values of the non-empty fields, by name. A checked checkbox has the value `on`. */
export type Fields = Record<string, string | undefined>;

interface FormProps {
  submit: string;
  onSubmit(fields: Fields): Promise<unknown>;
  onCancel?: () => void;
  class?: string;
  children?: ComponentChildren;
}

/** Renders a form. If `onSubmit` throws, the form shows the error and keeps the user's input. */
export function Form({ submit, onSubmit, onCancel, children, class: className }: FormProps): VNode {
  const [error, setError] = useState('');
  const [isBusy, runAction] = useAction(setError);
  return (
    <form
      class={className}
      onSubmit={(event) => {
        event.preventDefault();
        const nonEmptyEntries = [...new FormData(event.currentTarget)].filter(
          ([, value]) => String(value).trim() !== '',
        );
        setError('');
        void runAction(() => onSubmit(Object.fromEntries(nonEmptyEntries) as Fields));
      }}
      onKeyDown={(event) => {
        if (event.key === 'Enter' && (event.ctrlKey || event.metaKey)) event.currentTarget.requestSubmit();
      }}
    >
      {children}
      {error && (
        <p class="notice bad" role="alert">
          <MessageText text={error} />
        </p>
      )}
      <div class="actions">
        {onCancel && (
          <button type="button" onClick={onCancel}>
            Cancel
          </button>
        )}
        <button type="submit" class="primary" aria-busy={isBusy}>
          {submit}
        </button>
      </div>
    </form>
  );
}

interface DialogRequest extends Omit<FormProps, 'children'> {
  title: string;
  body: VNode;
}

const currentDialog = new Signal<DialogRequest | undefined>(undefined);

export function openDialog(request: DialogRequest): void {
  currentDialog.set(request);
}

/** Renders the page's only dialog, at the root, so that removing the row that opened the dialog does not close it. */
export function Dialog(): VNode {
  const request = useSignal(currentDialog);
  const dialog = useRef<HTMLDialogElement>(null);
  const closeDialog = (): void => (currentDialog.value === request ? currentDialog.set(undefined) : undefined);
  useLayoutEffect(() => (request ? dialog.current?.showModal() : dialog.current?.close()), [request]);
  return (
    <dialog ref={dialog} aria-labelledby="dialog-title" onClose={() => !dialog.current?.open && closeDialog()}>
      {request && (
        <Form
          submit={request.submit}
          onCancel={closeDialog}
          onSubmit={async (fields) => {
            const outcome = await request.onSubmit(fields).catch((error) => {
              // If the dialog has been closed, its form cannot show the error, so a toast is used.
              if (currentDialog.value !== request) showToast(formatError(error), true);
              throw error;
            });
            closeDialog();
            return outcome;
          }}
        >
          <h2 id="dialog-title">{request.title}</h2>
          {request.body}
        </Form>
      )}
    </dialog>
  );
}
