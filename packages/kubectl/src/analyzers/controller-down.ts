import { type Analyzer, DOCTOR, eachDomain } from './analyzer.ts';

const NEEDS_CONTROLLER = ['ControllerDown', 'StatusMissing', 'StatusStale', 'Provisioning', 'Deleting'];

export const controllerDown: Analyzer<'ControllerDown'> = {
  order: 590,
  reasons: {
    ControllerDown: [
      'fault',
      "A controller's Deployment or lease exists, and none leads. It is a note if nothing waits for one.",
      'Running jobs carry on, but no status changes until a controller leads again.',
    ],
  },
  run: eachDomain(({ controller: { state, message }, summary }) => {
    const effect = NEEDS_CONTROLLER.includes(summary.reason) ? 'fault' : 'note';
    return state === 'Down' ? [{ reason: 'ControllerDown', message, effect, command: DOCTOR }] : [];
  }),
};

export const staleReady: Analyzer<'StatusStale'> = {
  order: 930,
  run: eachDomain(({ domain: { status, spec }, summary, nodesByName, minNodes }) => {
    if (status?.status !== 'Ready' || summary.status !== 'NotReady' || minNodes > (spec?.numNodes ?? 0)) return [];
    const isHarmful = status.nodes?.some((row) => row.status === 'Ready' && nodesByName.get(row.name)?.reason);
    const message = `its status still says Ready${isHarmful ? ', and may release workloads that will fail' : ''}`;
    return [{ reason: 'StatusStale', message, effect: 'note', command: DOCTOR }];
  }),
};
