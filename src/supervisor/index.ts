// The supervisor process: it wires the modules together, and serves their operations on a unix socket and over HTTP.

export { type Config, configSchema, EVENTS, OPERATIONS } from './create-supervisor.ts';
export { ALLOWED_CALLERS, listRoutes } from './openapi.ts';
export { runSupervisor } from './run.ts';
