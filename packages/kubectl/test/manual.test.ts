import { readFileSync } from 'node:fs';
import * as reasons from '@compute-domains/api/reasons';
import { expect, test } from 'vitest';
import { declareProgram } from '../src/arguments.ts';
import { diagnose } from '../src/report/diagnosis.ts';
import { ADVICE_REASONS, PLUGIN_REASONS, WORKLOAD_REASONS } from '../src/report/documents.ts';
import { reportList } from '../src/report/domain-report.ts';
import { explain } from '../src/report/explanation.ts';
import { exited, report, seen } from './fixtures.ts';
import { around, pod } from './workload-fixtures.ts';

const manual = readFileSync(new URL('../../../docs/operations.md', import.meta.url), 'utf8');
const between = (from, to) => manual.slice(manual.indexOf(`# ${from}\n`), manual.indexOf(`# ${to}\n`));

test('the manual explains every reason, each once, and no other', () => {
  const lists = Object.entries(reasons).filter(([name]) => name.endsWith('_REASONS'));
  const all = new Set([
    ...lists.flatMap(([, list]) => list),
    ...PLUGIN_REASONS,
    ...ADVICE_REASONS,
    ...WORKLOAD_REASONS,
  ]);
  const rows = [...between('Reasons', 'The plugin').matchAll(/^\| `(\w+)` \| [^|]+ \| [^|]+ \|$/gm)];
  expect(rows.map(([, reason]) => reason).sort()).toEqual([...all].sort());
  for (const type of reasons.CONDITION_TYPES) expect(manual).toContain(`\`${type}\``);
});

test('the manual has a row for every command and every check', () => {
  const commands = declareProgram().commands.map((command) => command.name());
  const { checks } = diagnose({ controllers: { deployments: [], leases: [] }, webhook: {} }, []);
  for (const name of [...commands, ...checks.map((check) => check.name)]) {
    expect(between('The plugin', 'Events')).toMatch(new RegExp(`^\\| \`${name}[\` ]`, 'm'));
  }
});

test('the manual names every field of the documents', () => {
  const snapshot = seen({ entries: [exited()] });
  const controllers = { deployments: [], leases: [], exhaustive: true };
  const withJob = around({ pods: [pod('a')], daemons: { status: { restarts: [{ time: '', node: '', cause: '' }] } } });
  const parts = [{ surroundings: withJob.workload, selected: withJob.workload.local, reports: [report(withJob)] }];
  const explanation = explain({ subject: { kind: 'job', namespace: '', name: '' }, parts, kubectl: [] });
  const json = JSON.stringify([
    report(snapshot),
    explanation,
    reportList([snapshot]),
    diagnose({ controllers, webhook: {} }, []),
  ]);
  const section = between('JSON and YAML', 'Events');
  for (const [, field] of json.matchAll(/"(\w+)":/g)) expect(section).toMatch(new RegExp(`\`${field}[\`:]`));
});
