import { parsePairs } from './gates.ts';

export type ImexOverrides = ReadonlyMap<string, string>;

export const BIND_ADDRESS_KEY = 'IMEX_CMD_BIND_INTERFACE_IP';
export const NODES_FILE_KEY = 'IMEX_NODE_CONFIG_FILE';

export function parseImexOverrides(text: string): ImexOverrides {
  // A line break would smuggle a second key into the config file.
  if (/[\r\n\0]/.test(text)) throw new Error('must not contain a newline or a NUL');
  const overrides = parsePairs(text);
  for (const key of overrides.keys()) {
    if ([BIND_ADDRESS_KEY, NODES_FILE_KEY].includes(key.toUpperCase())) {
      throw new Error(`${key} is set by the daemon and cannot be overridden`);
    }
  }
  return overrides;
}
