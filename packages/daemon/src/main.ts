import { parseCommandLine } from '@compute-domains/service/flags';
import { runProgram, shutdownSignal } from '@compute-domains/service/program';
import { check } from './check.ts';
import { CHECK_FLAGS, DAEMON_FLAGS, DAEMON_PROGRAM } from './flags.ts';

runProgram(DAEMON_PROGRAM.name, async () => {
  const invocation = parseCommandLine(DAEMON_PROGRAM, process.argv.slice(2), process.env);
  if (!invocation) return 0;
  if (invocation.command === 'check') return check(invocation.read(CHECK_FLAGS));
  const settings = invocation.read(DAEMON_FLAGS);
  const shutdown = shutdownSignal();
  // Loaded only here, because a kubelet may run `check` every second.
  const { run } = await import('./run.ts');
  return run(settings, shutdown);
});
