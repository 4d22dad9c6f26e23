import { loadWithRecords } from '../load/records.ts';
import { drawWhy } from '../render/why.ts';
import { answer } from '../report/answer.ts';
import type { Subject } from '../state/subject.ts';
import { type Command, SUBJECT } from './command.ts';

export const whyCommand: Command<{ readonly subject: Subject }> = {
  name: 'why',
  description: 'say why a domain, job, pod or node waits, and what to do next',
  argument: SUBJECT,
  examples: [
    ['Find out why a job has not started', 'why job/train'],
    ['Find out what happened to a job that has ended or gone', 'why job/last-night'],
    ['Start from one of its pods, in another namespace', 'why pod/train-0 -n vision'],
    ['See what keeps a node from serving a domain', 'why node/gpu-17'],
    ['See what a tenant would be told about a domain', 'why train --as=alice'],
  ],
  async run({ subject }, { connect, out }) {
    const session = await connect();
    const document = answer(await loadWithRecords(session, subject), session.kubectl);
    out.print(document, drawWhy);
    return document.healthy;
  },
};
