/** A text frame of the `/terminal` websocket. Terminal output and keystrokes are sent as binary frames. */
export type TerminalFrame =
  | { type: 'size'; cols: number; rows: number }
  | { type: 'read-only'; reason: string }
  | { type: 'ended'; reason: string };
