// The dashboard's terminal. It is a separate entry, so that the supervisor loads it only on first use.
export { formatPtyRepairHint, loadPty } from './load-pty.ts';
export { serveTerminal } from './serve.ts';
