/** Within one `apiVersion`, fields are only added. */
import { readFileSync } from 'node:fs';
import { RESTARTS_ANNOTATION } from '@compute-domains/api/names';
import { expect, test } from 'vitest';
import { assembleBundle } from '../src/bundle/assemble.ts';
import { readVersions } from '../src/commands/version.ts';
import { diagnose } from '../src/doctor/checks.ts';
import { reportRacks } from '../src/report/racks.ts';
import { answerAbout, exited, listOf, report } from './fixtures.ts';
import { around, meta, node, pod } from './workload-fixtures.ts';

const SUMMARY =
  'namespace name uid creationTimestamp status reason message readyNodes joinedNodes expectedNodes cliques source owner warmNodes pendingPods linkFault daemonsOutdated restarts{time node cause}';
const CAUSES = 'causes{reason blocking holdsPods evidence{message nodes pods{name nodeName}} nextStep{text command}}';
const PODS = 'pods{namespace name nodeName status reason message}';

/** The fields of release 0.1.0. */
const RELEASED = {
  DomainReport: `${SUMMARY} healthy ${CAUSES} controller{state message} unseen slotsPerClique nodesComplete ${PODS} nodes{name status reason message peerReason peerMessage advice role cliqueID index ipAddress pod{namespace name}}`,
  Explanation: `subject{kind namespace name} healthy facts ${CAUSES} ${PODS} domains{${SUMMARY}} unseen`,
  DomainList: `items{${SUMMARY}} controller{state message} unseen`,
  RackList:
    'largestJob{nodes racks} items{id availableNodes nodes{name state available domain{uid namespace name owner} problems{reason message} recentRestarts{time domain cause}}} unseen',
  Diagnosis: 'healthy checks{name result message nextStep{text command}}',
  Bundle: 'namespace name uid collectedAt pluginVersion file objects logs missing{what reason}',
  Versions: 'plugin cluster{kubernetes controllers{namespace name images readyReplicas}}',
};

function pathsOf(fields) {
  const above = [];
  return [...fields.matchAll(/(\w+)(\{)?|\}/g)].flatMap(([, name, opens]) => {
    const path = name ? [...above, name].join('.') : [];
    if (opens) above.push(name);
    if (!name) above.pop();
    return path;
  });
}

function pathsIn(value, prefix = '') {
  if (Array.isArray(value)) return value.flatMap((item) => pathsIn(item, prefix));
  if (typeof value !== 'object' || value === null) return [];
  return Object.entries(value).flatMap(([name, field]) => [prefix + name, ...pathsIn(field, `${prefix}${name}.`)]);
}

const restart = { time: '2026-01-01T00:00:05Z', cause: 'killed' };
const daemons = { entries: [exited()], status: { restarts: [{ ...restart, node: 'node-0' }] } };
const objects = around({ size: 1, pods: [pod('a', { on: 'node-0' })], daemons });
const annotations = { [RESTARTS_ANNOTATION]: JSON.stringify([{ ...restart, domain: 'team/train' }]) };
const nodes = new Map([['n', node('n', { domain: 'uid-train', down: 'silent', annotations })]]);
const about = { namespace: 'team', name: 'train', uid: 'uid-train' };
const contents = { about, objects: [], logs: [], reports: [], missing: [{ what: 'a', reason: 'b' }] };
const deployment = {
  metadata: meta('c'),
  spec: { template: { spec: { containers: [{ command: ['compute-domain-controller'] }] } } },
};
const session = {
  client: { getPath: async () => ({ gitVersion: 'v1' }) },
  reader: { list: async (_, parse) => ({ items: [parse(deployment)] }) },
};
const documents = [
  report(objects),
  answerAbout({ kind: 'pod', name: 'a' }, objects),
  listOf(objects),
  reportRacks({ nodes }, [], new Date(restart.time)),
  diagnose({ controllers: { deployments: [], leases: [], exhaustive: true }, webhook: {} }, []),
  assembleBundle(contents, 'file', new Date()).bundle,
  await readVersions(session),
];

test.each(Object.entries(RELEASED))(
  '%s has every field that was released, and the manual names all of its fields',
  (kind, fields) => {
    const document = documents.find((each) => each.kind === kind);
    expect(document.apiVersion).toBe('kubectl.compute-domains/v1');
    const paths = pathsIn(document);
    expect(pathsOf(fields).filter((path) => !paths.includes(path))).toEqual([]);
    const manual = readFileSync(new URL('../../../docs/kubectl.md', import.meta.url), 'utf8').split(
      '## JSON and YAML',
    )[1];
    expect(paths.filter((path) => !new RegExp(`\`${path.split('.').at(-1)}[\`:]`).test(manual))).toEqual([]);
  },
);
