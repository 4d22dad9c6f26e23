import { spawnSync } from 'node:child_process';
import { globSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { EVERYTHING, render } from '../chart/render.ts';

const root = path.resolve(import.meta.dirname, '../..');
const folder = mkdtempSync(path.join(tmpdir(), 'alerts-'));
afterAll(() => rmSync(folder, { recursive: true }));

const objects = render(EVERYTHING);
const find = (kind) => objects.find((object) => object.kind === kind);
const { groups } = find('PrometheusRule').spec;
const dashboard = JSON.parse(find('ConfigMap').data['compute-domains.json']);
/** A series of the controller about the domain team-a/train. */
const ofDomain = (metric, pod = 'a') =>
  `domain_${metric}{namespace="driver",pod="${pod}",domain_namespace="team-a",domain="train"}`;
const queries = dashboard.panels.flatMap(({ targets }) => targets.map(({ expr }) => expr));

/** Runs promtool from PATH or from Debian, and skips the test aloud where there is neither. */
function promtool(context, args, files) {
  let program = 'promtool';
  if (spawnSync(program, ['--version']).error) {
    const unpacked = spawnSync(`${root}/hack/unpack-debian.sh`, [`${root}/.tools/promtool`, 'promtool']);
    if (unpacked.status !== 0) {
      console.warn(`SKIPPED: "${context.task.name}". Put promtool on PATH. ${unpacked.stderr}`);
      context.skip('no promtool');
    }
    program = `${root}/.tools/promtool/usr/bin/promtool`;
  }
  for (const [name, content] of Object.entries(files)) writeFileSync(path.join(folder, name), JSON.stringify(content));
  const { status, stdout, stderr } = spawnSync(program, args, { cwd: folder, encoding: 'utf8' });
  expect(status, stdout + stderr).toBe(0);
}

test('the monitors select the controller, by a port that it has', () => {
  const pod = find('Deployment').spec.template;
  const [port] = find('Service').spec.ports;
  expect(pod.metadata.labels).toMatchObject(find('Service').spec.selector);
  expect(find('Service').metadata.labels).toMatchObject(find('ServiceMonitor').spec.selector.matchLabels);
  expect(find('ServiceMonitor').spec.endpoints[0].port).toBe(port.name);
  expect(pod.spec.containers[0].ports[0].name).toBe(port.targetPort);
  expect(find('PodMonitor').spec.namespaceSelector.matchNames).toEqual(['driver', 'old']);
});

test('every metric in an alert or a panel is one that the programs define', () => {
  const source = globSync(`${root}/packages/*/src/**/*.ts`).map((file) => readFileSync(file, 'utf8'));
  const defined = source
    .join()
    .replaceAll(/domainGauge\(\s*'/g, 'PREFIX}domain_')
    .match(/(?<=PREFIX}|counter\(\s*')\w+/g);
  const used = JSON.stringify([groups, dashboard]).match(/(?<=compute_domains_)\w+/g);
  expect(used.length).toBeGreaterThan(15);
  for (const name of used) expect(defined).toContain(name.replace(/_bucket$/, ''));
});

test("the dashboard's queries are valid PromQL", (context) => {
  const rules = queries.map((query, index) => ({
    record: `query_${index}`,
    expr: query.replaceAll(/\$(domain_)?namespace/g, '.*').replaceAll('$__rate_interval', '1m'),
  }));
  promtool(context, ['check', 'rules', 'panels.json'], { 'panels.json': { groups: [{ name: 'panels', rules }] } });
});

test('each alert fires on its fault, in time, and on nothing else', (context) => {
  const requests = (code) => `api_requests_total{namespace="driver",verb="patch",code="${code}"}`;
  const domains = (reason) => `domains{namespace="driver",status="NotReady",reason="${reason}"}`;
  const restarts = (cause) => `imex_restarts_total{namespace="old",node="n1",cause="${cause}"}`;
  const leader = (pod, namespace = 'driver') => `leader{namespace="${namespace}",pod="${pod}"}`;
  const unhealthy = (reason) => `node_unhealthy{namespace="driver",node="n1",reason="${reason}"}`;
  const quarantine = (state) => `node_quarantine{namespace="driver",state="${state}"}`;
  const waiting = 'deletions_waiting_for_pods{namespace="driver"}';
  const expiry = (pod) => `webhook_certificate_expiry_timestamp_seconds{namespace="driver",pod="${pod}"}`;
  const REFUSALS = 'webhook_refusals_total{namespace="driver",reason="LookupFailed"}';
  const DAY = 86_400;
  const led = { [leader('a')]: '1x30', [leader('b')]: '0x30' };
  // The series, one sample a minute, and the alerts that fire at given minutes.
  const cases = {
    'a takeover': [
      { [leader('a')]: '1x9 0x20', [leader('b')]: '0x11 1x18' },
      { 11: [], 20: [] },
    ],
    'only standbys': [{ [leader('a')]: '0x30' }, { 4: [], 6: ['NoLeader'] }],
    'a leader elsewhere': [{ [leader('a', 'other')]: '1x30' }, { 6: ['NoLeader'] }],
    'nodes at fault': [
      { ...led, [domains('NodesNotReady')]: '2x30' },
      { 14: [], 16: ['NotReady'] },
    ],
    'a fault that passes': [{ ...led, [domains('NodesNotReady')]: '1x10 0x20' }, { 16: [] }],
    'queued jobs': [{ ...led, [domains('NoNodesJoined')]: '5x30', [domains('WaitingForNodes')]: '5x30' }, { 30: [] }],
    'a stuck deletion': [
      { ...led, [domains('Deleting')]: '1x30' },
      { 14: [], 16: ['StuckDeleting'] },
    ],
    'a deletion that waits for its pods': [{ ...led, [domains('Deleting')]: '1x30', [waiting]: '1x30' }, { 30: [] }],
    'a stuck deletion beside one that waits': [
      { ...led, [domains('Deleting')]: '2x30', [waiting]: '1x30' },
      { 16: ['StuckDeleting'] },
    ],
    'lost races': [{ ...led, [requests(409)]: '0+60x30', [requests(422)]: '0+60x30' }, { 30: [] }],
    'rare errors': [{ ...led, [requests(200)]: '0+100x30', [requests(500)]: '0+1x30' }, { 30: [] }],
    refusals: [
      { ...led, [requests(200)]: '0+60x30', [requests(403)]: '0+60x30' },
      { 10: [], 20: ['APIErrors'] },
    ],
    'a restart under a job': [
      { ...led, [ofDomain('imex_restarts_total')]: '0x5 1x25' },
      { 5: [], 6: ['IMEXRestarted'], 25: [] },
    ],
    'a restart before the first scrape': [
      { ...led, [ofDomain('imex_restarts_total')]: '_x5 1x25' },
      { 4: [], 5: ['IMEXRestarted'], 25: [] },
    ],
    'a takeover long after a restart': [
      { ...led, [ofDomain('imex_restarts_total')]: '0 1x20 stale', [ofDomain('imex_restarts_total', 'b')]: '_x23 0x7' },
      { 22: [], 25: [] },
    ],
    'a link fault that outlasts a leader': [
      { ...led, [ofDomain('link_faults')]: '2x3 stale', [ofDomain('link_faults', 'b')]: '_x4 2x26' },
      { 4: [], 6: ['LinkFaults'] },
    ],
    'a stuck pod': [
      { ...led, [ofDomain('stuck_pods')]: '1x10 stale' },
      { 4: [], 6: ['PodsStuck'], 12: [] },
    ],
    'a slow start': [{ ...led, [ofDomain('stuck_pods')]: '8x2 stale' }, { 6: [] }],
    'a certificate that one replica has not renewed': [
      { ...led, [expiry('a')]: `${90 * DAY}x30`, [expiry('b')]: `${7 * DAY + 300}x30` },
      { 19: [], 22: ['WebhookCertificateExpiring'] },
    ],
    'a certificate with months left': [{ ...led, [expiry('a')]: `${90 * DAY}x30` }, { 30: [] }],
    'pods that keep being refused': [
      { ...led, [REFUSALS]: '0+1x30' },
      { 10: [], 20: ['WebhookRefusing'] },
    ],
    'one refused pod': [
      { ...led, [REFUSALS]: '0x2 1x28' },
      { 10: [], 18: [] },
    ],
    'an unhealthy node whose reason changes': [
      { ...led, [unhealthy('GPUNeedsReset')]: '1x3 stale', [unhealthy('GPULost')]: '_x4 1x6 stale' },
      { 4: [], 6: ['NodeUnhealthy'], 13: [] },
    ],
    'a quarantine at work': [{ ...led, [quarantine('tainted')]: '2x30', [quarantine('spared')]: '0x30' }, { 30: [] }],
    'a quarantine that has stopped': [
      { ...led, [quarantine('spared')]: '9x30' },
      { 4: [], 6: ['QuarantinePaused'] },
    ],
    'a crash loop': [{ ...led, [restarts('exited')]: '0+1x30' }, { 10: ['IMEXCrashing'] }],
    'one crash': [{ ...led, [restarts('exited')]: '0x5 1x25', [restarts('index_changed')]: '0+1x30' }, { 10: [] }],
  };
  const tests = Object.entries(cases).map(([name, [series, firing]]) => ({
    name,
    interval: '1m',
    input_series: Object.entries(series).map(([metric, values]) => ({ series: `compute_domains_${metric}`, values })),
    promql_expr_test: Object.entries(firing).map(([minute, alerts]) => ({
      expr: 'count by (alertname) (ALERTS{alertstate="firing"})',
      eval_time: `${minute}m`,
      exp_samples: alerts.map((alert) => ({ labels: `{alertname="ComputeDomains${alert}"}`, value: 1 })),
    })),
  }));
  const covered = Object.values(cases).flatMap(([, firing]) => Object.values(firing).flat());
  expect(new Set(covered).size).toBe(groups[0].rules.length);

  promtool(context, ['check', 'rules', 'rules.json'], { 'rules.json': { groups } });
  promtool(context, ['test', 'rules', 'tests.json'], { 'tests.json': { rule_files: ['rules.json'], tests } });
});

test("alerts about a job need no daemon's metrics, and carry the domain's namespace", (context) => {
  const rules = render({ monitoring: { alerts: { enabled: true } } }).find(({ kind }) => kind === 'PrometheusRule');
  const why = 'Run `kubectl computedomain why train -n team-a`.';
  const alerts = [
    [
      'imex_restarts_total',
      'IMEXRestarted',
      'A node of team-a/train lost its memory exports, so the job has probably failed.',
    ],
    ['link_faults', 'LinkFaults', 'Nodes of team-a/train that report a link fault: 3.'],
    ['stuck_pods', 'PodsStuck', 'Pods of team-a/train that wait for their channel: 3.'],
  ];
  const tests = alerts.map(([metric, alert, description]) => {
    const alertname = `ComputeDomains${alert}`;
    const { summary } = rules.spec.groups[0].rules.find((rule) => rule.alert === alertname).annotations;
    const exp_labels = { severity: 'warning', namespace: 'team-a', domain_namespace: 'team-a', domain: 'train' };
    const exp_alerts = [{ exp_labels, exp_annotations: { summary, description: `${description} ${why}` } }];
    return {
      interval: '1m',
      input_series: [{ series: `compute_domains_${ofDomain(metric)}`, values: '0 3x10' }],
      alert_rule_test: [{ eval_time: '10m', alertname, exp_alerts }],
    };
  });
  const files = { 'rules.json': rules.spec, 'tests.json': { rule_files: ['rules.json'], tests } };
  promtool(context, ['test', 'rules', 'tests.json'], files);
});
