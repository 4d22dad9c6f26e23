import type { Writable } from 'node:stream';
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
/** When nobody reads the log, Node keeps what is written in memory. Past this much, lines are dropped and counted. */
const MAX_UNWRITTEN_BYTES = 1024 * 1024;

export function createLogger({ verbosity, loggingFormat }: LogSettings, stream: Writable = process.stderr): Logger {
  const render = loggingFormat === 'json' ? renderJson : renderText;
  const root = winston.createLogger({
    level: verbosity >= DEBUG_VERBOSITY ? 'debug' : 'info',
    format: winston.format.printf(({ level, message, ...fields }) => render(level, String(message), fields)),
    transports: [new winston.transports.Stream({ stream })],
  });
  let dropped = 0;
  stream.on('drain', () => {
    if (dropped > 0) root.log({ level: 'warn', message: 'dropped log lines that nobody was reading', count: dropped });
    dropped = 0;
  });
  // winston's own level methods read % in a message as a format, and format a line before they filter by level.
  const adapt = (logger: winston.Logger): Logger => {
    const at =
      (level: string) =>
      (message: string, fields?: Fields): void => {
        if (!root.isLevelEnabled(level)) return;
        if (stream.writableLength > MAX_UNWRITTEN_BYTES) dropped++;
        else logger.log({ ...fields, level, message });
      };
    const child = (fields: Fields): Logger => adapt(logger.child(fields));
    return { debug: at('debug'), info: at('info'), warn: at('warn'), error: at('error'), child };
  };
  return adapt(root);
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
