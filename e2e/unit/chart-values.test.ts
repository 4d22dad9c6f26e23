/** The values that people expect of any chart, and the ways in which Helm hands values over. */
import { cpSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { afterAll, describe, expect, test } from 'vitest';
import { releasedChart } from '../chart/release.ts';
import { EVERYTHING, render } from '../chart/render.ts';
import { CHART } from '../harness/paths.ts';

const folder = mkdtempSync(path.join(tmpdir(), 'chart-values-'));
afterAll(() => rmSync(folder, { recursive: true }));

const find = (objects, kind) => objects.find((object) => object.kind === kind);
const podOf = (objects, kind) => find(objects, kind).spec.template.spec;
const daemonSetting = (objects, suffix) =>
  JSON.parse(podOf(objects, 'Deployment').containers[0].env.find(({ name }) => name === `CD_DAEMON_${suffix}`).value);

const NO_PLACEMENT = { nodeSelector: null, tolerations: null, affinity: null, podLabels: null, podAnnotations: null };
const NULLS = {
  commonLabels: null,
  controller: { ...NO_PLACEMENT, priorityClassName: null, resources: null, extraEnv: null },
  daemon: { ...NO_PLACEMENT, priorityClassName: null, extraEnv: null, securityContext: null },
  imagePrePull: null,
};

function expectNoPlacement(objects) {
  const fields = Object.keys(podOf(objects, 'Deployment'));
  expect(fields.filter((field) => /^(nodeSelector|tolerations|affinity|priorityClassName)$/.test(field))).toEqual([]);
  expect(find(objects, 'PriorityClass')).toBeUndefined();
  expect(JSON.stringify(objects)).not.toMatch(/:"?null|<nil>|<no value>|CD_DAEMON_PRIORITY_CLASS_NAME/);
}

test('null clears a placement value', () => expectNoPlacement(render(NULLS)));

test('common labels are on every object and pod, and in no selector', () => {
  const commonLabels = { team: 'on', 'example.test/cost': '007', empty: '' };
  const objects = render({ ...EVERYTHING, commonLabels, controller: { podLabels: { team: 'pods' } } });
  for (const { metadata, spec } of objects) {
    expect(metadata.labels, metadata.name).toMatchObject(commonLabels);
    expect(JSON.stringify(spec?.selector ?? spec?.podSelector ?? {})).not.toContain('team');
  }
  expect(daemonSetting(objects, 'POD_LABELS')).toEqual(commonLabels);
  expect(find(objects, 'Deployment').spec.template.metadata.labels).toMatchObject({ ...commonLabels, team: 'pods' });
});

test('alerts take labels, and the dashboard a namespace and annotations', () => {
  const objects = render({
    monitoring: {
      alerts: { enabled: true, labels: { team: 'no' } },
      dashboard: { enabled: true, namespace: 'grafana', annotations: { grafana_folder: 'GPU: fabric' } },
    },
  });
  for (const { labels } of find(objects, 'PrometheusRule').spec.groups[0].rules) {
    expect(labels).toEqual({ team: 'no', severity: expect.stringMatching(/^(warning|critical)$/) });
  }
  expect(find(objects, 'ConfigMap').metadata).toMatchObject({
    namespace: 'grafana',
    annotations: { grafana_folder: 'GPU: fabric' },
  });
});

describe("the daemons' placement", () => {
  test('reaches the controller, which makes the only DaemonSet', () => {
    const nodeSelectorTerms = [{ matchExpressions: [{ key: 'zone', operator: 'In', values: ['007'] }] }];
    const daemon = {
      nodeSelector: { pool: 'gb200' },
      affinity: { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } } },
      tolerations: [{ key: 'gpu', operator: 'Exists' }],
      maxUnavailable: 7,
    };
    const objects = render({ ...EVERYTHING, daemon });
    const suffixes = ['NODE_SELECTOR', 'AFFINITY', 'TOLERATIONS', 'MAX_UNAVAILABLE'];
    expect(suffixes.map((suffix) => daemonSetting(objects, suffix))).toEqual(Object.values(daemon));
    expect(find(objects, 'DaemonSet')).toBeUndefined();
  });

  test.each([
    [
      { imagePrePull: { nodeSelector: { pool: 'gb200' } } },
      'Move its nodeSelector, affinity and tolerations to daemon',
    ],
    [{ daemon: { affinity: { podAffinity: {} } } }, 'daemon.affinity can hold only'],
    [{ daemon: { tolerations: [{ key: 'a', tolerationSeconds: 1 }] } }, 'cannot hold tolerationSeconds'],
  ])('is refused as %j', (values, message) => expect(() => render(values)).toThrow(message));
});

describe('as a subchart', () => {
  const chart = path.join(folder, 'parent');
  cpSync(CHART, path.join(chart, 'charts/compute-domains'), { recursive: true });
  const dependencies = [{ name: 'compute-domains', alias: 'nvLink', version: '*', condition: 'nvLink.enabled' }];
  const parent = { apiVersion: 'v2', name: 'parent', version: '1.0.0', dependencies };
  writeFileSync(path.join(chart, 'Chart.yaml'), JSON.stringify(parent));
  const renderWith = (values) =>
    render({ global: { any: 1 }, nvLink: { image: { repository: 'cd' }, ...values } }, { chart, name: 'gpu' });

  test("it takes its parent's values, under an alias too", () => {
    const objects = renderWith({ enabled: true, domains: { wakePods: false } });
    expect(find(objects, 'Deployment').metadata.name).toBe('nvlink-gpu-controller');
    expect(podOf(objects, 'Deployment').containers[0].env).toContainEqual({ name: 'WAKE_PODS', value: 'false' });
  });

  test('null clears a placement value', () => expectNoPlacement(renderWith(NULLS)));

  test('`enabled: false` leaves nothing, with a condition or without', () => {
    expect(renderWith({ enabled: false })).toEqual([]);
    expect(render({ ...EVERYTHING, enabled: false, image: { repository: '' } })).toEqual([]);
  });
});

test("with an earlier release's defaults, as after --reuse-values, the chart names the flag to use", (context) => {
  const chart = path.join(folder, 'reused');
  cpSync(CHART, chart, { recursive: true });
  cpSync(path.join(releasedChart(context), 'values.yaml'), path.join(chart, 'values.yaml'));
  expect(() => render({}, { chart })).toThrow('Upgrade with --reset-then-reuse-values');
});
