import { codeOf } from '@compute-domains/service/errors';
import { runProgram } from '@compute-domains/service/program';
import { parseArguments } from './arguments.ts';
import { EXIT, runCommand } from './commands.ts';
import { describeFailure } from './failure.ts';
import { openSession, type Session } from './session.ts';

runProgram('kubectl-computedomain', async () => {
  // `| head` closes the pipe. The command still ends with its own verdict, which `pipefail` scripts rely on.
  process.stdout.on('error', (error) => {
    if (codeOf(error) !== 'EPIPE') throw error;
  });
  let session: Session | undefined;
  try {
    const invocation = parseArguments(process.argv.slice(2));
    if (!invocation) return EXIT.yes;
    session = await openSession(invocation.options, process.env);
    return await runCommand(invocation, session);
  } catch (error) {
    process.stderr.write(`error: ${describeFailure(error, session?.server)}\n`);
    return EXIT.error;
  } finally {
    session?.client.close();
  }
});
