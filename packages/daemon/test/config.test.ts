import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { holds, textOf, unlessRefused } from '../../service/test/property.ts';
import { temporaryFolder } from '../../service/test/temporary-folder.ts';
import { loadTemplate } from '../src/files.ts';
import { configValue, renderConfig } from '../src/imex/config.ts';

const NODES = 'IMEX_NODE_CONFIG_FILE={{ .IMEXDaemonNodesConfigPath }}';
const TEMPLATE = `# Settings\nLOG_LEVEL=4\n\n${NODES}\nIMEX_CMD_BIND_INTERFACE_IP={{ .IMEXCmdBindInterfaceIP }}\n`;
const RENDERED =
  '# Settings\nLOG_LEVEL=4\n\nIMEX_NODE_CONFIG_FILE=/imexd/nodes.cfg\nIMEX_CMD_BIND_INTERFACE_IP=fd00::1\n';
const values = { podIP: 'fd00::1', nodesPath: '/imexd/nodes.cfg', overrides: new Map() };

test('line endings, spacing and trim markers make no difference', () => {
  const space = fc.constantFrom('', ' ', '\t', '  ');
  const style = fc.tuple(fc.constantFrom('\n', '\r\n', '\r'), space, space, fc.boolean(), fc.boolean());
  return holds(style, ([ending, inside, around, trims, lastNewline]) => {
    const template = (lastNewline ? TEMPLATE : TEMPLATE.trimEnd())
      .replaceAll('{{ ', trims ? '{{- ' : `{{${inside}`)
      .replaceAll(' }}', trims ? ' -}}' : `${inside}}}`)
      .replaceAll('=', `${around}=${around}`)
      .replaceAll('\n', around + ending);
    expect(renderConfig(template, values)).toBe(RENDERED);
  });
});

test.each([
  ['UTF-8', Buffer.from(`\uFEFF${TEMPLATE}`)],
  ['UTF-16', Buffer.from(`\uFEFF${TEMPLATE}`, 'utf16le')],
  ['big-endian UTF-16', Buffer.from(`\uFEFF${TEMPLATE}`, 'utf16le').swap16()],
])('a template in %s with a BOM reads the same', (_, bytes) => {
  const imexDir = temporaryFolder({ 'imexd.cfg.tmpl': bytes });
  expect(renderConfig(loadTemplate({ ...values, imexDir }), values)).toBe(RENDERED);
});

test('each override is set exactly once, and literally', () => {
  const override = fc.tuple(
    fc.constantFrom('LOG_LEVEL', 'NEW', 'LOG'),
    fc.constantFrom('', '1', '$&', '{{ .X }}', 'a=b'),
  );
  return holds(fc.array(override, { minLength: 1 }), (pairs) => {
    const overrides = new Map(pairs);
    const config = renderConfig(`${TEMPLATE}LOG_LEVEL=5\n`, { ...values, overrides });
    for (const [key, value] of overrides) {
      expect(config.split('\n').filter((line) => line.startsWith(`${key}=`))).toEqual([`${key}=${value}`]);
    }
  });
});

test.each([
  [`${NODES}\nA={{ .Novel }}`, 'line 2: unknown placeholder {{ .Novel }}'],
  [`${NODES}\nA={{ .IMEXCmdBind`, 'line 2: a placeholder lacks its closing }}'],
  [`${NODES}\nA: 1`, 'line 2: expected KEY=value'],
  ['', 'does not set IMEX_NODE_CONFIG_FILE'],
  ['IMEX_NODE_CONFIG_FILE=', 'does not set IMEX_NODE_CONFIG_FILE'],
  ['IMEX_NODE_CONFIG_FILE=/etc/other.cfg', 'does not set IMEX_NODE_CONFIG_FILE'],
  ['IMEX_NODE_CONFIG_FILE="{{ .IMEXDaemonNodesConfigPath }}"', 'does not set IMEX_NODE_CONFIG_FILE'],
])('%j is refused', (template, message) => expect(() => renderConfig(template, values)).toThrow(message));

test('a template that is cut short or damaged is refused, or still points IMEX at our nodes file', () => {
  const damage = textOf('{{', '}}', '\n', '=', '#', ' ', 'A', '.IMEXCmdBindInterfaceIP');
  return holds(fc.tuple(fc.nat(TEMPLATE.length), damage, fc.boolean()), ([at, text, keepsRest]) => {
    const template = TEMPLATE.slice(0, at) + text + (keepsRest ? TEMPLATE.slice(at) : '');
    const config = unlessRefused(() => renderConfig(template, values), /^line \d+: |does not set/) ?? RENDERED;
    expect(configValue(config, 'IMEX_NODE_CONFIG_FILE')).toBe(values.nodesPath);
    expect(config).not.toContain('{{');
  });
});
