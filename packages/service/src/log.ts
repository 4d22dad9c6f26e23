import winston from 'winston';
import { escapeControls } from './errors.ts';

export type Fields = Readonly<Record<string, string | number | boolean | undefined>>;

export interface Logger {
  debug(message: string, fields?: Fields): void;
  info(message: string, fields?: Fields): void;
  warn(message: string, fields?: Fields): void;
  error(message: string, fields?: Fields): void;
  child(fields: Fields): Logger;
}

export interface LogSettings {
  readonly verbosity: number;
  readonly loggingFormat: 'text' | 'json';
}

/** NVIDIA's chart passes 4 by default, so anything chatty must sit above that. */
const DEBUG_VERBOSITY = 5;

export function createLogger({ verbosity, loggingFormat }: LogSettings): Logger {
  const render = loggingFormat === 'json' ? renderJson : renderText;
  const sink = winston.createLogger({
    level: verbosity >= DEBUG_VERBOSITY ? 'debug' : 'info',
    format: winston.format.printf(({ level, message, ...fields }) => render(level, String(message), fields)),
    transports: [new winston.transports.Stream({ stream: process.stderr })],
  });
  const bind = (bound: Fields): Logger => {
    const at =
      (level: string) =>
      (message: string, fields?: Fields): void => {
        // winston formats a line before it filters by level.
        if (sink.isLevelEnabled(level)) sink.log({ ...bound, ...fields, level, message });
      };
    const child = (fields: Fields): Logger => bind({ ...bound, ...fields });
    return { debug: at('debug'), info: at('info'), warn: at('warn'), error: at('error'), child };
  };
  return bind({});
}

function renderJson(level: string, message: string, fields: Record<string, unknown>): string {
  return escapeControls(JSON.stringify({ time: new Date().toISOString(), level, message, ...fields }));
}

function renderText(level: string, message: string, fields: Record<string, unknown>): string {
  const pairs = Object.entries(fields)
    .filter(([, value]) => value !== undefined)
    .map(([key, value]) => `${key}=${/^[\w./:@-]+$/.test(String(value)) ? value : JSON.stringify(value)}`);
  return escapeControls([new Date().toISOString(), level.toUpperCase().padEnd(5), message, ...pairs].join(' '));
}

export const silentLogger: Logger = { debug() {}, info() {}, warn() {}, error() {}, child: () => silentLogger };
