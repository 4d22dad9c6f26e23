import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { anyText, integerIn, listOf, oneOf, parseCommandLine } from '@compute-domains/service/flags';
import { runProgram } from '@compute-domains/service/program';
import * as v from 'valibot';
import { PEER_DIR } from '../harness/peer/peer.ts';
import { exitOnSignals } from '../harness/processes/child.ts';
import { automaticDomains } from './automatic.ts';
import { claimMemory } from './claim-memory.ts';
import { daemonCost } from './daemon-cost.ts';
import { fairness } from './fairness.ts';
import { formation } from './formation.ts';
import { idleDaemon } from './idle-daemon.ts';
import { idleFleet } from './idle-fleet.ts';
import { jobRecords } from './job-records.ts';
import { jobStart, labelledStart } from './job-start/suite.ts';
import { joinStorm } from './join-storm.ts';
import { largeJob } from './large-job.ts';
import { loneJoin } from './lone-join.ts';
import { simulatedMembers } from './members.ts';
import { placement } from './placement.ts';
import { plot } from './plot.ts';
import { rackCheck } from './rack-check.ts';
import { addSample, formatNumber, markdownTable, type Results, resultsSchema } from './results.ts';
import { Sides } from './sides.ts';
import { statusAtScale } from './status-scale.ts';
import type { Session, Side, Suite } from './suite.ts';
import { tenants } from './tenants.ts';

function suites(isSmoke: boolean): Readonly<Record<string, Suite<Side>>> {
  const size = (full: number, small: number): number => (isSmoke ? small : full);
  return {
    start: jobStart(1, 'new'),
    'hand-over': jobStart(1, 'hand-over', 'warm-hand-over'),
    'slow-imex': jobStart(1, 'slow-imex'),
    restart: jobStart(1, 'replacement'),
    wake: jobStart(1, 'stranded'),
    'start-labelled': labelledStart,
    'start-3': jobStart(3, 'new'),
    'form-18': formation({ cliques: 1, size: size(18, 2) }),
    'job-256': largeJob(size(256, 2)),
    idle: idleDaemon(size(1000, 10), size(300_000, 2000)),
    'idle-fleet': idleFleet(size(500, 5), size(20_000, 2000)),
    'check-18': rackCheck(size(18, 3)),
    'form-4x18': formation({ cliques: 4, size: size(18, 1) }),
    'form-72': formation({ cliques: 1, size: size(72, 3) }),
    'slow-server': { ...formation({ cliques: 1, size: size(18, 2), delayMs: 50 }), compares: false },
    'lone-join': loneJoin,
    daemon: daemonCost({ cliqueSize: size(18, 2), quietMs: size(45_000, 2000), events: size(10_000, 10) }),
    status: statusAtScale(...(isSmoke ? [18] : [18, 2016, 5040, 20_160])),
    'join-storm': joinStorm(size(2016, 18)),
    'members-144': simulatedMembers(1, size(144, 18)),
    'members-2016': simulatedMembers(size(112, 2), 18),
    fairness: fairness(size(500, 5), size(5040, 180)),
    claims: claimMemory(size(20_000, 20)),
    automatic: automaticDomains(size(500, 2)),
    records: jobRecords(size(40, 4)),
    placement: placement(size(5000, 36)),
    tenants,
  };
}
const SUITE_NAMES = Object.keys(suites(false));

const parseRuns = integerIn(1, 15);

function parseChoice(text: string): { readonly name: string; readonly runs: number | undefined } {
  const [name = '', runs] = text.split(/=(.*)/);
  return { name: oneOf(SUITE_NAMES)(name), runs: runs === undefined ? undefined : parseRuns(runs) };
}

const flags = {
  only: {
    name: 'only',
    description: 'The suites to run, separated by commas. NAME=N gives one its own number of runs.',
    default: SUITE_NAMES.join(),
    parse: listOf(parseChoice),
  },
  runs: { name: 'runs', description: 'Runs of each measurement.', default: '5', parse: parseRuns },
  peerRuns: {
    name: 'peer-runs',
    description: "At most so many of those runs are also made with NVIDIA's programs, which take longer.",
    default: '15',
    parse: parseRuns,
  },
  size: {
    name: 'size',
    description: 'With smoke, each suite runs at its smallest, only to show that it works.',
    default: 'full',
    parse: oneOf(['full', 'smoke']),
  },
  out: {
    name: 'out',
    description: 'Folder for results.json, results.md and results.svg.',
    default: '.build/bench',
    parse: anyText,
  },
};

async function runSuite(suite: Suite<Side>, runs: number, peerRuns: number, sides: Sides): Promise<Results> {
  const results: Results = {};
  const contenders = await sides.get(suite, suite.compares && PEER_DIR ? ['ours', 'incumbent'] : ['ours']);
  const [ours] = contenders;
  if (!ours) throw new Error('our side did not start');
  const record: Session<Side>['record'] = ({ name }, sample) => {
    for (const [measure, value] of Object.entries(sample)) addSample(results, measure, name, value);
    console.error(
      `  ${name}: ${Object.entries(sample)
        .map(([measure, value]) => `${measure} ${formatNumber(value)}`)
        .join('; ')}`,
    );
  };
  const inTurn: Session<Side>['inTurn'] = async (measure, among: readonly Side[] = contenders) => {
    for (let run = 0; run < runs; run++) {
      for (const contender of among.filter((side) => side === ours || run < peerRuns)) {
        record(contender, await measure(contender, run));
      }
    }
  };
  await suite.run({ contenders, ours, runs, record, inTurn });
  return results;
}

runProgram('bench', async () => {
  const options = parseCommandLine(
    { name: 'bench', description: 'The benchmark.', flags },
    process.argv.slice(2),
    process.env,
  )?.read(flags);
  if (!options) return 0;
  exitOnSignals();
  if (!PEER_DIR) console.error("PEER_DIR is not set, so NVIDIA's programs are left out and there are no ratios.");
  mkdirSync(options.out, { recursive: true });
  const file = (extension: string): string => path.join(options.out, `results.${extension}`);
  // The files keep the latest figures of the suites that this run leaves out.
  const kept = existsSync(file('json')) ? v.parse(resultsSchema, JSON.parse(readFileSync(file('json'), 'utf8'))) : {};
  const fresh: Results = {};
  const sides = new Sides();
  for (const [name, suite] of Object.entries(suites(options.size === 'smoke'))) {
    const choice = options.only.find((each) => each.name === name);
    if (!choice) continue;
    const obstacle = await suite.obstacle?.();
    console.error(obstacle ? `${name} is left out: ${obstacle}` : name);
    if (obstacle) continue;
    const startedAt = performance.now();
    Object.assign(fresh, await runSuite(suite, choice.runs ?? options.runs, options.peerRuns, sides));
    console.error(`  took ${Math.round((performance.now() - startedAt) / 1000)} s`);
    const all = { ...kept, ...fresh };
    writeFileSync(file('json'), `${JSON.stringify(all, null, 2)}\n`);
    writeFileSync(file('md'), `${markdownTable(all)}\n`);
    writeFileSync(file('svg'), plot(all));
  }
  await sides.stop();
  console.log(`${markdownTable(fresh)}\n\nAlso in ${file('{json,md,svg}')}`);
  return 0;
});
