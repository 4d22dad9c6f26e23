import { parseCommandLine } from '@compute-domains/service/flags';
import { runProgram, shutdownSignal } from '@compute-domains/service/program';
import { CONTROLLER_FLAGS, CONTROLLER_PROGRAM, checkSettings } from './flags.ts';
import { run } from './run.ts';

runProgram(CONTROLLER_PROGRAM.name, async () => {
  const invocation = parseCommandLine(CONTROLLER_PROGRAM, process.argv.slice(2), process.env);
  if (invocation) await run(checkSettings(invocation.read(CONTROLLER_FLAGS)), shutdownSignal());
  return 0;
});
