import { HealthDamper } from '@compute-domains/api/health-damper';
import type { HealthReport, HealthVerdict } from '@compute-domains/api/health-report';
import { oneLine } from '@compute-domains/api/text';
import type { Dependencies } from '@compute-domains/service/dependencies';
import type { FabricReading } from './fabric.ts';

const CRASHES = 3;
const CRASH_WINDOW_MS = 600_000;

type Source = 'fabric' | 'imex';

/** The verdicts that a daemon stands by. A new one replaces the last only as fast as its damper allows. */
export class Findings {
  readonly #dependencies: Pick<Dependencies, 'clock' | 'log'>;
  readonly #dampers: Readonly<Record<Source, HealthDamper>> = { fabric: new HealthDamper(), imex: new HealthDamper() };
  readonly #versionDamper = new HealthDamper();
  #current: Omit<HealthReport, 'cliqueID' | 'links'> = {};
  #crashedAt: number[] = [];
  #cliques: { readonly first: string | undefined; latest: string | undefined } | undefined;

  constructor(dependencies: Pick<Dependencies, 'clock' | 'log'>) {
    this.#dependencies = dependencies;
  }

  get current(): Omit<HealthReport, 'cliqueID' | 'links'> {
    return this.#current;
  }

  /** The clique that nvidia-smi showed at this daemon's first reading, and at its latest. */
  get cliques(): { readonly first: string | undefined; readonly latest: string | undefined } | undefined {
    return this.#cliques;
  }

  /** Takes over what an earlier container of this pod has reported. */
  inherit({ cliqueID, links, ...findings }: HealthReport): void {
    this.#current = findings;
  }

  /** After a repair, the next verdicts count at once, however the earlier ones flapped. */
  startAfresh(): void {
    this.#dampers.fabric.reset();
    this.#dampers.imex.reset();
    this.#versionDamper.reset();
  }

  noteFabric({ verdict, driverVersion, cliqueID }: FabricReading, checkedFor: string | undefined): void {
    if (this.#cliques) this.#cliques.latest = cliqueID;
    else if (verdict.status !== 'Unknown') this.#cliques = { first: cliqueID, latest: cliqueID };
    this.#offer('fabric', verdict);
    this.#current = {
      ...this.#current,
      driverVersion: this.#versionToShow(driverVersion),
      checkedFor: checkedFor ?? this.#current.checkedFor,
    };
  }

  /** `restartKey` is that of the Node's latest restart when the test began. */
  noteSelfTest(verdict: HealthVerdict, restartKey: string | undefined): void {
    // Only a test that passes ends a fault of IMEX.
    if (verdict.status === 'Unknown' && this.#current.imex?.status === 'False') return;
    this.#offer('imex', verdict);
    if (verdict.status === 'True') this.#current = { ...this.#current, passedAfter: restartKey };
  }

  noteCrash(how: string): void {
    const now = this.#dependencies.clock.now();
    this.#crashedAt = [...this.#crashedAt.filter((at) => now - at < CRASH_WINDOW_MS), now].slice(-CRASHES);
    if (this.#crashedAt.length < CRASHES) return;
    this.#offer('imex', { status: 'False', reason: 'IMEXKeepsCrashing', message: oneLine(how) });
  }

  /** A version has the whole rack judged again, so it is damped like a verdict. */
  #versionToShow(found: string | undefined): string | undefined {
    const shown = this.#current.driverVersion;
    if (found === undefined) return shown;
    const asVerdict = (message = ''): HealthVerdict => ({ status: 'True', reason: 'Healthy', message });
    if (this.#versionDamper.waitMs(asVerdict(shown), asVerdict(found), this.#dependencies.clock.now()) > 0)
      return shown;
    this.#versionDamper.noteChange();
    return found;
  }

  #offer(source: Source, verdict: HealthVerdict): void {
    const { clock, log } = this.#dependencies;
    const [damper, shown] = [this.#dampers[source], this.#current[source]];
    if (damper.waitMs(shown, verdict, clock.now()) > 0) return;
    damper.noteChange();
    this.#current = { ...this.#current, [source]: verdict };
    const fields = { check: source, reason: verdict.reason, detail: verdict.message };
    if (verdict.status !== 'True') log.warn('a health check has not passed', fields);
    else log[shown ? 'info' : 'debug']('a health check has passed', fields);
  }
}
