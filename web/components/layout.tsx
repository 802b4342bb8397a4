import type { ComponentChildren, VNode } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import { ThrumError } from '../../src/util/errors.ts';
import { formatError } from '../state/actions.ts';
import type { QueryResult } from '../state/query.ts';
import { MessageText } from './text.tsx';

interface SectionProps {
  title: string;
  count?: number | undefined;
  actions?: ComponentChildren;
  children: ComponentChildren;
}

export function Section({ title, count, actions, children }: SectionProps): VNode {
  return (
    <section aria-label={title}>
      <header>
        <h2>
          {title} {!!count && <span class="count">{count}</span>}
        </h2>
        <div class="actions">{actions}</div>
      </header>
      {children}
    </section>
  );
}

export function PageHead({
  title,
  description,
  children,
}: {
  title: string;
  description: string;
  children?: ComponentChildren;
}): VNode {
  return (
    <header class="page-head">
      <div>
        <h1>{title}</h1>
        <p class="muted">{description}</p>
      </div>
      <div class="actions">{children}</div>
    </header>
  );
}

export function Empty({ title, hint }: { title: string; hint: string }): VNode {
  return (
    <div class="card empty">
      <strong>{title}</strong>
      <p class="muted">
        <MessageText text={hint} />
      </p>
    </div>
  );
}

export function Loaded<Output>({
  result: { data, error },
  children,
}: {
  result: QueryResult<Output>;
  children(data: Output): VNode;
}): VNode {
  if (data !== undefined) return children(data);
  if (!error) return <p class="muted loading">Loading…</p>;
  return (
    <p class="notice bad" role="alert">
      <MessageText text={formatError(error)} />
    </p>
  );
}

interface ChoiceProps<Value> {
  label: string;
  value: Value;
  options: readonly Value[];
  onChoose(value: NoInfer<Value>): void;
}

export function Choice<Value extends string>({ label, value, options, onChoose }: ChoiceProps<Value>): VNode {
  return (
    <fieldset class="choice" aria-label={label}>
      {options.map((option) => (
        <button key={option} type="button" aria-pressed={option === value} onClick={() => onChoose(option)}>
          {option}
        </button>
      ))}
    </fieldset>
  );
}

export function useModule<Module>(load: () => Promise<Module>): QueryResult<Module> {
  const [result, setResult] = useState<QueryResult<Module>>({});
  useEffect(() => {
    load().then(
      (data) => setResult({ data }),
      () =>
        setResult({
          error: new ThrumError('supervisor_gone', 'The script for this view could not be loaded.', 'Reload the page.'),
        }),
    );
  }, []);
  return result;
}
