// The only file that imports grammy at run time. Import it dynamically, so that start-up does not load the library.
import { Api, GrammyError } from 'grammy/web';
import { SECOND } from '../../util/time.ts';
import { ChannelError } from '../channels/channel.ts';

export interface BotSettings {
  token: string;
  apiRoot?: string | undefined;
}

export function createApi({ token, apiRoot }: BotSettings, timeoutMs: number): Api {
  const rootOption = apiRoot ? { apiRoot: apiRoot.replace(/\/+$/, '') } : undefined;
  return new Api(token, { ...rootOption, timeoutSeconds: timeoutMs / SECOND });
}

/** Converts an error response of the Bot API to a `ChannelError`. Returns any other `error` unchanged. */
export function convertApiError(error: unknown): unknown {
  if (!(error instanceof GrammyError)) return error;
  return new ChannelError(error.error_code, error.description, (error.parameters.retry_after ?? 0) * SECOND);
}
