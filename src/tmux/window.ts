import { hasAttachedUser, type PaneRef, runOnPane } from './panes.ts';

export interface WindowView {
  /** `cols` and `rows` are the size of a client that would not resize the window. `rows` includes the status lines. */
  cols: number;
  rows: number;
  session: string;
  /** Whether the pane is the active pane of its session, and so receives the keys. */
  isCurrent: boolean;
  attached: boolean;
}

const FIELDS = [
  'window_width',
  'window_height',
  'status',
  'session_id',
  '&&:#{window_active},#{pane_active}',
  'session_attached_list',
];

/** Returns the window that contains the pane `ref`, or `undefined` if the pane does not exist. */
export async function readWindowView(
  ref: PaneRef,
  ignoredTerminals: ReadonlySet<string>,
): Promise<WindowView | undefined> {
  const format = FIELDS.map((field) => `#{${field}}`).join('\t');
  const output = await runOnPane(ref, [['display-message', '-p', '-t', ref.pane, format]]);
  if (output === undefined) return undefined;
  const [width, height, status = '', session = '', active, clients = ''] = output.split('\t');
  const rows = Number(height) + ({ on: 1, off: 0 }[status] ?? Number(status));
  return {
    cols: Number(width),
    rows,
    session,
    isCurrent: active === '1',
    attached: hasAttachedUser(clients, ignoredTerminals),
  };
}
