/** The chart refuses each extraEnv with which a program would refuse to start. */
import { readFileSync } from 'node:fs';
import { parseExtraEnv } from '@compute-domains/controller/daemon-pod-settings';
import { CONTROLLER_FLAGS } from '@compute-domains/controller/flags';
import { DAEMON_FLAGS } from '@compute-domains/daemon/flags';
import { variableOf } from '@compute-domains/service/flags';
import { load } from 'js-yaml';
import { describe, expect, test } from 'vitest';
import { render } from '../chart/render.ts';
import { CHART } from '../harness/paths.ts';

const variables = () => load(readFileSync(`${CHART}/files/variables.yaml`, 'utf8'));
const renderWith = (program, extraEnv, values = {}) => render({ ...values, [program]: { extraEnv } });
const SAMPLES = [
  ...['0', '1', '-1', '0.0', '2.5', '1000000', '1000001', '1e999', 'many', 'true', 'yes', 'domain', 'channel'],
  ...['0s', '0h0m', '90s', '1h30m', '1d', '500ms', '2562048h', '999999h9999999m999999999s999999999999ms'],
  ...['/stats', 'stats', '/healthz', '//readyz', '/a b'],
];

describe.each([
  ['controller', CONTROLLER_FLAGS],
  ['daemon', DAEMON_FLAGS],
])('for the %s', (program, table) => {
  const flags = Object.values(table).filter(({ ignored }) => !ignored);

  test.each(['shared', 'hostManaged'])('IMEX_DAEMON_LIFECYCLE=%s is refused', (value) => {
    const install = () => renderWith(program, [{ name: 'IMEX_DAEMON_LIFECYCLE', value }]);
    expect(install).toThrow(`${program}.extraEnv cannot hold IMEX_DAEMON_LIFECYCLE`);
  });

  test('the variable of every flag is refused, or has its value checked', () => {
    const { refused, checked } = variables();
    const settings = program === 'controller' ? readFileSync(`${CHART}/templates/_settings.tpl`, 'utf8') : '';
    const isKnown = (name) => name in refused[program] || name in checked || settings.includes(`"${name}"`);
    expect(flags.map(variableOf).filter((name) => !isKnown(name))).toEqual([]);
  });

  test('the program reads every value that the checks pass', () => {
    const { checked } = variables();
    for (const flag of flags.filter((each) => variableOf(each) in checked)) {
      const { pattern, except = '^$' } = checked[variableOf(flag)];
      const passed = [flag.default, ...SAMPLES].filter((text) => text.match(pattern) && !text.match(except));
      expect(passed, flag.name).toContain(flag.default);
      for (const text of passed) expect(() => flag.parse(text), `${flag.name}=${text}`).not.toThrow();
    }
  });

  test('good variables pass', () => {
    const extraEnv = [
      { name: 'KUBE_API_QPS', value: ' 20.5 ' },
      { name: 'KUBE_API_BURST', value: '$(LIMIT)' },
      { name: 'METRICS_PATH', value: '' },
      { name: 'HTTPS_PROXY', valueFrom: { secretKeyRef: { name: 'proxy', key: 'url' } } },
    ];
    expect(JSON.stringify(renderWith(program, extraEnv))).toContain('HTTPS_PROXY');
    expect(parseExtraEnv(JSON.stringify(extraEnv))).toEqual(extraEnv);
  });
});

test("the chart refuses every daemon's variable that the controller would", () => {
  const names = [...Object.values(DAEMON_FLAGS).map(variableOf), 'NVIDIA_VISIBLE_DEVICES'];
  for (const name of names.filter((each) => !(each in variables().refused.daemon))) {
    expect(() => parseExtraEnv(JSON.stringify([{ name }])), name).not.toThrow();
  }
});

test.each([
  ['controller', { name: 'IMEX_ISOLATION', value: 'channel' }, 'IMEX_ISOLATION="channel": it must be domain'],
  ['controller', { name: 'AUTOMATIC_DOMAINS_LINGER', value: '0s' }, 'it must be a duration above 0'],
  ['controller', { name: 'WEBHOOK_ENDPOINT', value: 'x' }, 'the chart sets it from automaticDomains'],
  ['controller', { name: 'KUBECONFIG', value: '/config' }, 'the pod has no such file'],
  ['daemon', { name: 'KUBE_API_QPS', value: 'many' }, 'it must be a number above 0'],
  ['daemon', { name: 'A B' }, 'not a valid name'],
  ['daemon', { name: 'A', value: 'a', valueFrom: { fieldRef: { fieldPath: 'x' } } }, 'both value and valueFrom'],
  ['daemon', { name: 'A', valueFrom: {} }, /extraEnv.0.valueFrom/],
  ['daemon', { name: 'A', valueFrom: { secretKeyRef: { name: 'a' } } }, /extraEnv.0.valueFrom.secretKeyRef/],
])("the %s's %j is refused", (program, variable, message) => {
  expect(() => renderWith(program, [variable], { automaticDomains: { enabled: false } })).toThrow(message);
});
