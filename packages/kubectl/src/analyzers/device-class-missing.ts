import { type Analyzer, DOCTOR, eachRefusal, fleetIfRefused } from './analyzer.ts';

export const deviceClassMissing: Analyzer<'DeviceClassMissing'> = {
  order: 310,
  reasons: {
    DeviceClassMissing: [
      'fault',
      'A claim asks for a class that does not exist.',
      'Install the DRA driver that brings the class, or correct its name in the claim.',
    ],
  },
  needs: fleetIfRefused,
  run: eachRefusal(({ pod, message }, { extras: { deviceClasses } }) => {
    const wanted = new Set(pod.uses.flatMap((use) => use.claim?.deviceClasses ?? []));
    const absent = [...wanted].filter((name) => deviceClasses?.every((known) => known.name !== name));
    const isMissing = deviceClasses ? absent.length > 0 : /device class \S+ does not exist/.test(message);
    const details = absent.map((name) => ({ message: `there is no DeviceClass ${name}`, nodes: [] }));
    return isMissing && { reason: 'DeviceClassMissing', message, details, command: DOCTOR };
  }),
};
