import { CONTROLLER_FLAGS, CONTROLLER_PROGRAM, type ControllerSettings } from '@compute-domains/controller/flags';
import { setUpManager } from '@compute-domains/controller/manager';
import { NO_METRICS } from '@compute-domains/controller/metrics';
import type { Manager } from '@compute-domains/kube/runtime/manager';
import { parseCommandLine } from '@compute-domains/service/flags';
import type { Environment } from './environment.ts';
import { CLAIM_API, DRIVER_NAMESPACE, MAX_NODES } from './fixtures.ts';
import { Program } from './program.ts';

export const SETTINGS = parseCommandLine(CONTROLLER_PROGRAM, [], {
  POD_NAME: 'controller',
  IMAGE_NAME: 'image',
  NAMESPACE: DRIVER_NAMESPACE,
  MAX_NODES_PER_IMEX_DOMAIN: String(MAX_NODES),
  HEALTH_CHECK_INTERVAL: '0',
  AUTOMATIC_DOMAINS_LINGER: '2s',
  LEADER_ELECTION_LEASE_DURATION: '5s',
  LEADER_ELECTION_RENEW_DEADLINE: '4s',
  LEADER_ELECTION_RETRY_PERIOD: '3s',
})?.read(CONTROLLER_FLAGS) as ControllerSettings;

/** One run of the controller, put together by the same function as in the executable. */
export class Controller extends Program {
  readonly manager: Manager;

  constructor(identity: string, changes: Partial<ControllerSettings>, environment: Environment) {
    super(identity, environment, () => ({
      kind: 'controller',
      identity,
      sentAt: environment.time.now,
      frozenUntil: this.clock.frozenUntil,
    }));
    const { client, clock, log } = this;
    this.manager = setUpManager({
      client,
      clock,
      log,
      random: environment.random,
      settings: { ...SETTINGS, ...changes },
      claimApiVersion: CLAIM_API,
      identity,
      metrics: NO_METRICS,
      onFault() {},
    }).manager;
    this.follow(this.manager.run(this.sigterm.signal));
  }
}
