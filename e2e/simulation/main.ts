import { messageOf } from '@compute-domains/service/errors';
import { anyText, integerIn, parseCommandLine } from '@compute-domains/service/flags';
import { runProgram } from '@compute-domains/service/program';
import { play } from './schedule.ts';
import { search } from './search.ts';

const flags = {
  schedules: {
    name: 'schedules',
    env: 'SIMULATION_RUNS',
    description: 'How many schedules to play.',
    default: '1000',
    parse: integerIn(1, 100_000_000),
  },
  seed: {
    name: 'seed',
    env: 'SIMULATION_SEED',
    description: 'Fixes the schedules.',
    default: '1',
    parse: integerIn(0, 2 ** 31),
  },
  replay: {
    name: 'replay',
    description:
      'One schedule, as a failure prints it. Its faults, writes and logs are shown, at their virtual milliseconds.',
    default: '',
    parse: anyText,
  },
};

runProgram('simulate', async () => {
  const spec = {
    name: 'simulate',
    description: 'Plays random faults against the controller and the daemon, under a virtual clock.',
    flags,
  };
  const options = parseCommandLine(spec, process.argv.slice(2), process.env)?.read(flags);
  if (!options) return 0;
  try {
    if (options.replay) await play(JSON.parse(options.replay), undefined, console.log);
    else console.log((await search({ ...options, shrinks: true, onProgress: console.log })).totals);
  } catch (error) {
    console.error(messageOf(error));
    return 1;
  }
  console.log('No violation.');
  return 0;
});
