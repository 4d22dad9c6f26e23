import { integerIn, parseCommandLine } from '@compute-domains/service/flags';
import { runProgram } from '@compute-domains/service/program';
import { startCluster } from '../harness/control-plane/cluster.ts';
import { exitOnSignals } from '../harness/processes/child.ts';
import { median, percentile } from '../harness/statistics.ts';
import { World } from '../harness/world.ts';
import { FAULTS, type Fault } from './faults.ts';
import { soak } from './soak.ts';

const flags = {
  faults: { name: 'faults', description: 'How many faults to inject.', default: '500', parse: integerIn(1, 100_000) },
  seed: { name: 'seed', description: 'Fixes which faults hit whom.', default: '1', parse: integerIn(0, 2 ** 32) },
  only: {
    name: 'only',
    description: 'Draws only the faults whose names match this regular expression.',
    default: '.',
    parse: (text: string): Fault[] => {
      const kinds = FAULTS.filter(({ name }) => new RegExp(text).test(name));
      if (kinds.length === 0) throw new Error('matches no fault');
      return kinds;
    },
  },
};

runProgram('chaos', async () => {
  const options = parseCommandLine(
    { name: 'chaos', description: 'A seeded fault soak.', flags },
    process.argv.slice(2),
    process.env,
  )?.read(flags);
  if (!options) return 0;
  exitOnSignals();
  const world = await World.create(await startCluster());
  const { injected, violations, recoveriesMs, starts, trends } = await soak(world, {
    ...options,
    kinds: options.only,
    onRound: console.log,
  });

  console.log(
    `\nSeed ${options.seed}: ${[...injected.values()].reduce((sum, count) => sum + count, 0)} faults in ${recoveriesMs.length} rounds`,
  );
  console.table(Object.fromEntries([...injected].sort().map(([name, count]) => [name, { count }])));
  const seconds = (ms: number): string => `${(ms / 1000).toFixed(1)} s`;
  console.log(
    `Time to recover: median ${seconds(median(recoveriesMs))}, 95th percentile ${seconds(percentile(recoveriesMs, 0.95))}, longest ${seconds(Math.max(...recoveriesMs))}`,
  );
  console.log(
    `Pods of the short jobs: ${starts.warm} on a warm IMEX, ${starts.early} on an early one, ${starts.afterLabel} on one that followed the kubelet plugin's label; ${starts.woken} woken`,
  );
  console.table(
    trends.map(({ name, start, end, isFlat }) => ({
      process: name,
      'private MiB': `${start.privateMiB.toFixed(1)} -> ${end.privateMiB.toFixed(1)}`,
      'live heap MiB': `${start.liveMiB.toFixed(2)} -> ${end.liveMiB.toFixed(2)}`,
      'live objects': `${start.liveObjects} -> ${end.liveObjects}`,
      descriptors: `${start.descriptors} -> ${end.descriptors}`,
      children: `${start.children} -> ${end.children}`,
      flat: isFlat,
    })),
  );
  console.log(`Violations: ${violations.length}`);
  if (violations.length > 0)
    console.log([...violations, ...world.logs.slice(-150).map(({ source, line }) => `${source}: ${line}`)].join('\n'));
  return violations.length === 0 && trends.every(({ isFlat }) => isFlat) ? 0 : 1;
});
