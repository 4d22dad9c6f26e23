import path from 'node:path';
import { runProgram } from '@compute-domains/service/program';
import { COMPLETER_NAME, complete } from './commands/completion.ts';
import { parseArguments } from './commands/program.ts';
import { describeFailure } from './failure.ts';
import { OutputStream } from './output.ts';
import { Printer } from './render/printer.ts';
import { openSession, type Session } from './session.ts';

/** The exit codes follow grep and diff, so that a script can tell a negative answer from a failure to get one. */
const EXIT = { yes: 0, no: 1, error: 2 } as const;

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
      const [out, notes] = [new Printer(stdout, invocation.options.output), new Printer(stderr, undefined)];
      const context = { connect, streams: { stdout, stderr }, out, notes };
      code = (await invocation.command.run(invocation.flags as never, context)) ? EXIT.yes : EXIT.no;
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
