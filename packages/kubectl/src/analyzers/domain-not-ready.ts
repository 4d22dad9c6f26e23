import { hasFinalizer } from '@compute-domains/api/children';
import { findCondition } from '@compute-domains/api/domain';
import { isAutomatic } from '@compute-domains/api/gangs';
import { isTerminating } from '@compute-domains/api/meta';
import { protectionOf } from '@compute-domains/api/protection';
import { meaningOf } from '@compute-domains/api/reasons';
import { templateNameOf } from '../state/channels.ts';
import { type Analyzer, DOCTOR, eachDomain } from './analyzer.ts';

const CHECK = 'Wait a few seconds. If it stays, check the controller.';
/** A pod that waits for a node does not end by itself, and its claim cannot move to the domain that would be made next. */
const DELETE_THE_JOB =
  'It is automatic, so it works for as long as its job has pods, placed or not. To let it go, delete the job. With compute-domains/protect=false those pods would lose it for good.';

const REASONS = {
  Deleting: [
    'fault',
    'The domain is being deleted. What holds it is named.',
    'It cannot be brought back. Let the pods that are named end: it works until then. The annotation compute-domains/protect=false ends it under them.',
  ],
  UnsupportedSpec: [
    'fault',
    'The spec has a field that this controller does not know, or no channel. The domain is left alone.',
    "Correct a mistyped field by creating the domain again. A newer NVIDIA feature needs NVIDIA's controller.",
  ],
  UnsupportedDaemons: [
    'fault',
    "Its daemons are NVIDIA's from before cliques. They run on, and the domain is left alone.",
    'Let its jobs end. The domain is then taken over by itself.',
  ],
  InvalidSpec: ['fault', 'The spec is missing or not valid.', 'A spec cannot be changed: create the domain again.'],
  TemplateNameConflict: [
    'fault',
    'Another ResourceClaimTemplate has the name that the spec asks for.',
    'Delete that template if nothing uses it, or create the domain again with another template name.',
  ],
  ChildRefused: [
    'fault',
    'The API server refuses an object that the domain needs; it is quoted.',
    'Lift the quota, policy or missing permission that is named. The controller tries again.',
  ],
  NodesNotReady: [
    'fault',
    'A node has failed, or all have joined and some are not Ready.',
    'Wait if they are starting. Otherwise the logs of their daemon pods say more.',
  ],
  ReasonUnknown: [
    'fault',
    "The status is NotReady on NVIDIA's CRDs, and nothing that you may read says why.",
    "Ask someone who may read the driver's namespace to run this command.",
  ],
  Provisioning: ['wait', 'An object that the domain needs does not exist yet.', CHECK],
  StatusMissing: ['wait', "No controller has written the domain's status.", CHECK],
  StatusStale: ['wait', 'The stored status and the daemons disagree.', CHECK],
} as const;

/** The domain's own reason, unless the findings about its nodes say the same in more detail. */
export const domainNotReady: Analyzer = {
  order: 600,
  reasons: REASONS,
  run: eachDomain(({ summary, domain, nodes }) => {
    const { status, reason, message, source, namespace, name } = summary;
    const troubled = nodes.filter((node) => node.reason && node.role === 'Member');
    const isSaid = troubled.some((node) => node.reason === reason) || meaningOf(reason)?.about === 'nodeCount';
    // The condition's message quotes one node's error, which is all that a tenant can learn of it.
    const addsNothing =
      reason === 'NodesNotReady' &&
      troubled.length > 0 &&
      !(source === 'status' && findCondition(domain.status, 'Ready'));
    if (status !== 'NotReady' || isSaid || addsNothing) return [];
    const object =
      reason === 'TemplateNameConflict' ? `resourceclaimtemplate/${templateNameOf(domain)}` : `computedomain/${name}`;
    const isControllers = ['Provisioning', 'StatusMissing', 'StatusStale'].includes(reason);
    const final = isTerminating(domain) || domain.specProblem !== undefined;
    const lastsWithJob = isAutomatic(domain) && hasFinalizer(domain) && protectionOf(domain, true) !== undefined;
    const nextStep = reason === 'Deleting' && lastsWithJob ? DELETE_THE_JOB : undefined;
    const command = isControllers ? DOCTOR : ['describe', '-n', namespace, object];
    return [{ reason, message, final, nextStep, command }];
  }),
};
