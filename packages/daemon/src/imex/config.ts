import { type ImexOverrides, NODES_FILE_KEY } from '@compute-domains/api/overrides';
import { oneLine } from '@compute-domains/api/text';

export interface ConfigValues {
  readonly podIP: string;
  readonly nodesPath: string;
  readonly overrides: ImexOverrides;
}

const SETTING = /^(\w+)\s*=\s*(.*)$/s;

/** Fills the kubelet plugin's template and applies the overrides. It throws what is wrong, with the line number. */
export function renderConfig(template: string, { podIP, nodesPath, overrides }: ConfigValues): string {
  const placeholders = new Map([
    ['.IMEXCmdBindInterfaceIP', podIP],
    ['.IMEXDaemonNodesConfigPath', nodesPath],
  ]);
  // Settings are keyed by name and other lines by number, so a repeated key keeps its place and takes the last value.
  const lines = new Map<string | number, string>();
  for (const [offset, raw] of template
    .trimEnd()
    .split(/\r\n|\r|\n/)
    .entries()) {
    const refuse = (fault: string): never => {
      throw new Error(`line ${offset + 1}: ${fault}`);
    };
    const line = raw.trim().replace(/\{\{(.*?)(\}\}|$)/gs, (_, inside: string, closing: string) => {
      if (!closing) refuse('a placeholder lacks its closing }}');
      const name = inside.replace(/^-\s|\s-$/g, '').trim();
      return placeholders.get(name) ?? refuse(`unknown placeholder {{ ${oneLine(name, 80)} }}`);
    });
    const [, key, value] = SETTING.exec(line) ?? [];
    if (key !== undefined) lines.set(key, `${key}=${value}`);
    else if (line === '' || line.startsWith('#')) lines.set(offset, line);
    else refuse(`expected KEY=value or a comment, found ${JSON.stringify(oneLine(line, 80))}`);
  }
  // IMEX would fall back to a list of nodes that is not ours, as after a write of the template that was cut short.
  if (lines.get(NODES_FILE_KEY) !== `${NODES_FILE_KEY}=${nodesPath}`) {
    throw new Error(`it does not set ${NODES_FILE_KEY} to {{ .IMEXDaemonNodesConfigPath }}`);
  }
  for (const [key, value] of overrides) lines.set(key, `${key}=${value}`);
  return `${[...lines.values()].join('\n')}\n`;
}

export function configValue(config: string, key: string): string | undefined {
  return config
    .split('\n')
    .map((line) => SETTING.exec(line.trim()))
    .findLast((setting) => setting?.[1] === key)?.[2];
}
