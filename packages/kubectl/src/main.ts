import path from 'node:path';
import { runProgram } from '@compute-domains/service/program';
import { parseArguments } from './arguments.ts';
import { EXIT, runCommand } from './commands.ts';
import { COMPLETER_NAME, complete } from './completion.ts';
import { describeFailure } from './failure.ts';
import { OutputStream } from './output.ts';
import { openSession, type Session } from './session.ts';

runProgram('kubectl-computedomain', async () => {
  const stdout = new OutputStream('stdout', process.stdout);
  const stderr = new OutputStream('stderr', process.stderr);
  const [, program = '', ...args] = process.argv;
  let session: Session | undefined;
  try {
    let code: number = EXIT.yes;
    const isCompleter = path.basename(program) === COMPLETER_NAME;
    if (isCompleter) stdout.write(await complete(args, process.env));
    const invocation = isCompleter ? undefined : parseArguments(args, (text) => stdout.write(text));
    if (invocation) {
      const connect = async (): Promise<Session> => {
        session = await openSession(invocation.options, process.env, true);
        return session;
      };
      code = await runCommand(invocation, connect, { stdout, stderr });
    }
    await Promise.all([stdout.flush(), stderr.flush()]);
    return code;
  } catch (error) {
    // If stderr itself cannot be written, the exit code is all that is left to report the failure.
    const report = async (): Promise<void> => {
      stderr.write(`error: ${describeFailure(error, session?.server)}\n`);
      await stderr.flush();
    };
    await Promise.allSettled([report(), stdout.flush()]);
    return EXIT.error;
  } finally {
    session?.client.close();
  }
});
