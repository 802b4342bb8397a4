import { useEffect, useState } from 'preact/hooks';
import type { FeedEvent, Inputs, Outputs } from '../../types/index.d.ts';
import { callOperation, connection, latestEvent, type OperationName } from './feed.ts';

// Keeps the result of a read-only operation up to date from the feed's events.

export interface QueryResult<Output> {
  data?: Output | undefined;
  error?: unknown;
}

/** Selects the events that invalidate a query's result. A `RegExp` is tested against the event's `type`. */
export type EventFilter = RegExp | ((event: FeedEvent) => boolean);

/** The minimum interval between two calls of one query. */
const THROTTLE_MS = 200;

/**
 * Calls the operation `name` now, after each reconnection, after each event that matches `filter`, and whenever
 * `handleResult` returns `true`. Returns the function that stops the query.
 */
export function watchQuery<Name extends OperationName>(
  name: Name,
  input: Inputs[Name],
  filter: EventFilter,
  handleResult: (result: QueryResult<Outputs[Name]>) => unknown,
): () => void {
  let [isOutdated, isRunning, isStopped] = [false, false, false];
  const isActive = (): boolean => !isStopped && connection.value.state === 'live';
  const refreshResult = async (): Promise<void> => {
    isOutdated = true;
    if (isRunning) return;
    isRunning = true;
    while (isOutdated && isActive()) {
      isOutdated = false;
      const result = await callOperation(name, input).then(
        (data) => ({ data }),
        (error) => ({ error }),
      );
      // A disconnected page keeps its last result.
      if (isActive() && handleResult(result) === true) isOutdated = true;
      await new Promise((resolve) => setTimeout(resolve, THROTTLE_MS));
    }
    isRunning = false;
  };
  const unsubscribe = latestEvent.subscribe((event) => {
    if (event.type === 'status' || (filter instanceof RegExp ? filter.test(event.type) : filter(event)))
      void refreshResult();
  });
  void refreshResult();
  return () => {
    isStopped = true;
    unsubscribe();
  };
}

/**
 * Returns the latest result of the operation `name`. The previous result is kept while a new `input` is loading.
 * Increment `reloadCount` to repeat the call.
 */
export function useQuery<Name extends OperationName>(
  name: Name,
  input: Inputs[Name],
  filter: EventFilter,
  reloadCount = 0,
): QueryResult<Outputs[Name]> {
  const [result, setResult] = useState<QueryResult<Outputs[Name]>>({});
  useEffect(() => watchQuery(name, input, filter, setResult), [name, JSON.stringify(input), reloadCount]);
  return result;
}

export function matchAgentEvents(agentId: string, typePattern: RegExp): EventFilter {
  return ({ type, data }) => 'agent_id' in data && data.agent_id === agentId && typePattern.test(type);
}
