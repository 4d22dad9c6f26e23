import { diagnose } from '../doctor/checks.ts';
import { readInstallation } from '../load/installation.ts';
import { drawDiagnosis } from '../render/doctor.ts';
import type { Command } from './command.ts';

export const doctorCommand: Command<unknown> = {
  name: 'doctor',
  description: 'check the installation',
  examples: [['Check the installation on another cluster', 'doctor --context=staging']],
  async run(_, { connect, out }) {
    const session = await connect();
    const diagnosis = diagnose(await readInstallation(session), session.kubectl);
    out.print(diagnosis, drawDiagnosis);
    return diagnosis.healthy;
  },
};
