/** The chart as the real Helm renders it. */
import { execFileSync } from 'node:child_process';
import { loadAll, YAML11_SCHEMA } from 'js-yaml';
import { CHART, tool } from '../harness/paths.ts';

export interface Manifest {
  readonly kind: string;
  readonly metadata: { readonly name: string; readonly namespace?: string };
}

export interface Release {
  readonly name?: string;
  readonly namespace?: string;
  readonly flags?: readonly string[];
  /** The folder of another chart than the checkout's. */
  readonly chart?: string;
}

/** Values that switch on every optional object. */
export const EVERYTHING = {
  additionalNamespaces: ['old'],
  rbac: { operators: [{ kind: 'Group', name: 'gpu-operators' }] },
  networkPolicy: { enabled: true },
  monitoring: {
    serviceMonitor: { enabled: true },
    daemonPodMonitor: { enabled: true },
    alerts: { enabled: true },
    dashboard: { enabled: true },
  },
} as const;

/** Throws with Helm's message when it refuses the values. */
export function render(values: object = {}, release: Release = {}): Manifest[] {
  const { name = 'compute-domains', namespace = 'driver', flags = [], chart = CHART } = release;
  const withImage = { ...values, image: { repository: 'example.test/cd', ...Reflect.get(values, 'image') } };
  const output = execFileSync(
    tool('helm'),
    ['template', name, chart, '--namespace', namespace, '--values', '-', ...flags],
    {
      input: JSON.stringify(withImage),
      encoding: 'utf8',
      stdio: 'pipe',
    },
  );
  // Kubernetes reads YAML 1.1, where more bare words are booleans and numbers.
  return loadAll(output, { schema: YAML11_SCHEMA }).filter(Boolean) as Manifest[];
}
