import type { HealthReport, LinkReport } from '@compute-domains/api/health-report';
import { nodeRestartsOf, restartKey } from '@compute-domains/api/restarts';
import { restartOnError } from '@compute-domains/service/restart';
import { Wakeup } from '@compute-domains/service/wakeup';
import type { CtlResult } from '../imex/answer.ts';
import type { Imex } from '../imex/imex.ts';
import type { OwnNode } from '../resident/own-node.ts';
import { neededDomain } from '../resident/plan.ts';
import type { Service } from '../service.ts';
import { judgeFabric } from './fabric.ts';
import { Findings } from './findings.ts';
import { surveyLinks } from './link-survey.ts';
import { observedImex } from './observed-imex.ts';
import { ReportWriter, type ReportWriterOptions } from './report-writer.ts';
import { type Check, type CheckIntervals, type CheckState, nextCheck } from './schedule.ts';
import { runSelfTest, SELF_TEST_PASSED, type SelfTestOptions } from './self-test.ts';

export interface HealthChecks extends CheckIntervals {
  /** Runs `nvidia-smi -q -x`. It never rejects. */
  readonly querySmi: (signal: AbortSignal) => Promise<CtlResult>;
}

export interface HealthMonitorOptions extends SelfTestOptions, Omit<ReportWriterOptions, 'self' | 'report'> {
  /** Without them the node is not checked, and only links are reported, on request. */
  readonly healthChecks?: HealthChecks | undefined;
  readonly node: () => OwnNode | undefined;
  /** Called after each reading of nvidia-smi. */
  readonly onReading: () => void;
}

/** Checks a resident daemon's node, and keeps the findings on its pod. */
export class HealthMonitor {
  readonly findings: Findings;
  readonly #options: HealthMonitorOptions;
  readonly #writer: ReportWriter;
  readonly #changed: Wakeup;
  /** The domain that has IMEX and its files. */
  #served: { readonly domainUID: string; service?: Service } | undefined;
  #use:
    | { readonly kind: CheckState['use']; readonly domainUID: string | undefined; readonly since: number }
    | undefined;
  #underWay: { readonly cancel: AbortController; readonly done: Promise<void> } | undefined;
  #readAt: number | undefined;
  #testedAt: number | undefined;
  #survey: AbortController | undefined;
  #links: LinkReport | undefined;
  /** The first reading and the first self-test are reported in one write. */
  #isGathering = false;

  constructor(options: HealthMonitorOptions) {
    this.#options = options;
    this.#changed = new Wakeup(options.clock);
    this.findings = new Findings(options);
    this.#writer = new ReportWriter({ ...options, report: () => this.#report() });
  }

  /** Call it once the Node and the pod have been read. When it returns, no check is left running. */
  async run(signal: AbortSignal): Promise<void> {
    const { pod, healthChecks } = this.#options;
    if (healthChecks && pod.stored?.health) this.findings.inherit(pod.stored.health);
    signal.addEventListener('abort', () => this.#underWay?.cancel.abort());
    this.update();
    await Promise.all([
      restartOnError(this.#options, 'health report', signal, () => this.#writer.run(signal)),
      healthChecks && restartOnError(this.#options, 'health checks', signal, () => this.#check(healthChecks, signal)),
    ]);
  }

  /** Call it when the Node or the pod has changed. A check that is under way gives way to a job at once. */
  readonly update = (): void => {
    const node = this.#options.node();
    const needed = node && neededDomain(node);
    const domainUID = needed ?? this.#served?.domainUID;
    const hint = node?.hint?.domainUID === needed ? node?.hint : undefined;
    const withoutJob = !node || node.isCordoned ? 'draining' : 'idle';
    const kind = domainUID === undefined ? withoutJob : hint?.isRackCheck ? 'check' : 'job';
    if (kind !== this.#use?.kind || domainUID !== this.#use.domainUID) {
      this.#use = { kind, domainUID, since: this.#options.clock.now() };
      this.#underWay?.cancel.abort();
      if (kind === 'check') this.findings.startAfresh();
    }
    this.#followLinks(hint?.reportLinks === true && needed === this.#served?.domainUID);
    this.#changed.ring();
    this.#writer.wakeup.ring();
  };

  /** Resolves once no check uses IMEX or its files, with the IMEX for the domain to use. They are its own until `release`. */
  async acquire(domainUID: string): Promise<Imex> {
    this.#served = { domainUID };
    this.update();
    this.#underWay?.cancel.abort();
    await this.#underWay?.done;
    if (!this.#options.healthChecks) return this.#options.imex;
    const lastRestart = this.#lastRestartKey();
    let hasCrashed = false;
    return observedImex(this.#options.imex, {
      onCrash: (how) => {
        hasCrashed = true;
        this.findings.noteCrash(how);
        this.#writer.wakeup.ring();
      },
      // A rack check starts IMEX on a node without a job, so it is the self-test that an operator asks for.
      onReady: () => {
        if (this.#use?.kind !== 'check' || this.#use.domainUID !== domainUID || hasCrashed) return;
        this.#testedAt = this.#options.clock.now();
        this.findings.noteSelfTest(SELF_TEST_PASSED, lastRestart);
        this.#writer.wakeup.ring();
      },
    });
  }

  follow(service: Service): void {
    if (this.#served) this.#served.service = service;
    this.update();
  }

  release(): void {
    this.#served = undefined;
    this.update();
  }

  #report(): HealthReport | undefined {
    const { self, pod } = this.#options;
    const { current } = this.findings;
    if (this.#isGathering) return pod.stored?.health;
    if (!current.fabric && !current.imex && !this.#links) return undefined;
    return { cliqueID: self.cliqueID, ...current, links: this.#links };
  }

  #lastRestartKey(): string | undefined {
    const restart = nodeRestartsOf(this.#options.node()?.annotations).at(-1);
    return restart && restartKey(restart);
  }

  #next(intervals: CheckIntervals): Check | undefined {
    const { fabric, imex, passedAfter } = this.findings.current;
    const state: CheckState = {
      use: this.#use?.kind ?? 'draining',
      useSince: this.#use?.since ?? 0,
      readAt: this.#readAt,
      testedAt: this.#testedAt,
      hasClique: this.#options.self.cliqueID !== '',
      isFabricFaulty: fabric?.status === 'False',
      isImexSuspect: imex?.status !== 'True' || passedAfter !== this.#lastRestartKey(),
    };
    return nextCheck(state, intervals);
  }

  async #check(checks: HealthChecks, signal: AbortSignal): Promise<void> {
    const { clock } = this.#options;
    while (!signal.aborted) {
      const next = this.#next(checks);
      const waitMs = (next?.at ?? Infinity) - clock.now();
      const isFirstTest = next?.kind === 'selfTest' && waitMs <= 0 && this.#testedAt === undefined;
      this.#isGathering = isFirstTest && this.findings.current.fabric?.status !== 'False';
      this.#writer.wakeup.ring();
      if (waitMs > 0) {
        await this.#changed.wait(waitMs, signal);
        continue;
      }
      const cancel = new AbortController();
      const work = next?.kind === 'read' ? this.#read(checks, cancel.signal) : this.#selfTest(cancel.signal);
      this.#underWay = { cancel, done: work.catch(() => undefined) };
      await work.finally(() => {
        this.#underWay = undefined;
      });
    }
  }

  async #read({ querySmi }: HealthChecks, signal: AbortSignal): Promise<void> {
    const { self, clock, onReading } = this.#options;
    const result = await querySmi(signal);
    if (signal.aborted) return;
    this.#readAt = clock.now();
    const checkedFor = this.#use?.kind === 'check' ? this.#use.domainUID : undefined;
    this.findings.noteFabric(judgeFabric(result, self.cliqueID), checkedFor);
    // Until the loop has seen whether a self-test follows, nothing is written.
    this.#isGathering = this.#testedAt === undefined;
    onReading();
  }

  async #selfTest(signal: AbortSignal): Promise<void> {
    const lastRestart = this.#lastRestartKey();
    const verdict = await runSelfTest(this.#options, signal);
    if (!verdict) return;
    this.#testedAt = this.#options.clock.now();
    this.findings.noteSelfTest(verdict, lastRestart);
  }

  #followLinks(isWanted: boolean): void {
    const { domainUID = '', service } = this.#served ?? {};
    if (!isWanted || !service) {
      this.#survey?.abort();
      this.#survey = this.#links = undefined;
    } else if (!this.#survey) {
      this.#survey = new AbortController();
      const { signal } = this.#survey;
      const onLinks = (links: LinkReport | undefined): void => {
        this.#links = links;
        this.#writer.wakeup.ring();
      };
      const survey = { ...this.#options, nodeName: this.#options.self.nodeName, domainUID, service, onLinks };
      void restartOnError(this.#options, 'link survey', signal, () => surveyLinks(survey, signal));
    }
  }
}
