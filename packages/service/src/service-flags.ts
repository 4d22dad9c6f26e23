import { anyText, type Flag, type FlagTable, integerIn, oneOf, optional, textThat } from './flags.ts';

export interface ListenAddress {
  readonly host: string | undefined;
  readonly port: number;
}

/** `host:port`, `[host]:port` or `:port`. */
export function parseListenAddress(text: string): ListenAddress {
  const [, bracketed, bare, port] = /^(?:\[([\w:.]+)\]|([\w.-]*)):(\d{1,5})$/.exec(text) ?? [];
  if (port === undefined || Number(port) > 65_535) {
    throw new Error(`${JSON.stringify(text)} is not an address such as :8080 or 127.0.0.1:8080`);
  }
  return { host: bracketed ?? (bare || undefined), port: Number(port) };
}

function ignored(name: string, kind?: 'switch'): Flag<string> {
  return { name, description: 'Accepted, without effect.', default: '', parse: anyText, ignored: true, kind };
}

/** The flags of both long-running programs. */
export const SERVICE_FLAGS = {
  verbosity: {
    name: 'v',
    description: 'Log verbosity; 5 and above add debug lines.',
    default: '0',
    parse: integerIn(0, 1000),
  },
  loggingFormat: {
    name: 'logging-format',
    description: 'text or json.',
    default: 'text',
    parse: oneOf(['text', 'json']),
  },
  httpEndpoint: {
    name: 'http-endpoint',
    description: 'Address for /healthz, /readyz and metrics, such as :8080.',
    default: '',
    parse: optional(parseListenAddress),
  },
  metricsPath: {
    name: 'metrics-path',
    description: 'Path of the Prometheus metrics.',
    default: '/metrics',
    parse: (text: string): string =>
      textThat(
        (path) => /^[\w./-]+$/.test(path) && !['/healthz', '/readyz'].includes(path),
        'a free URL path',
      )(text.replace(/^\/*/, '/')),
  },
  vmodule: ignored('vmodule'),
  pprofPath: ignored('pprof-path'),
  logFlushFrequency: ignored('log-flush-frequency'),
  logTextSplitStream: ignored('log-text-split-stream', 'switch'),
  logJsonSplitStream: ignored('log-json-split-stream', 'switch'),
  logTextInfoBufferSize: ignored('log-text-info-buffer-size'),
  logJsonInfoBufferSize: ignored('log-json-info-buffer-size'),
} as const satisfies FlagTable;
