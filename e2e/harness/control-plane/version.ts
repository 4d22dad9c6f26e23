import { execFileSync } from 'node:child_process';
import { controlPlaneTool } from '../paths.ts';

let minor: number | undefined;

/** The 34 of Kubernetes 1.34, as the installed API server gives it. */
export function kubernetesMinor(): number {
  if (minor !== undefined) return minor;
  const output = execFileSync(controlPlaneTool('kube-apiserver'), ['--version'], { encoding: 'utf8' });
  const [, digits] = /\bv1\.(\d+)\./.exec(output) ?? [];
  if (!digits) throw new Error(`kube-apiserver --version printed no version: ${output}`);
  minor = Number(digits);
  return minor;
}

/** The versions of resource.k8s.io that this Kubernetes can serve, newest first. */
export function claimVersions(): string[] {
  const since = { v1: 34, v1beta2: 33, v1beta1: 32 };
  return Object.entries(since).flatMap(([version, first]) => (kubernetesMinor() >= first ? version : []));
}

/** Before 1.34, Dynamic Resource Allocation is off unless each component has its gate and the API is switched on. */
export function draFlags(component: 'apiServer' | 'client'): string[] {
  if (kubernetesMinor() >= 34) return [];
  const served = claimVersions().map((version) => `resource.k8s.io/${version}=true`);
  const api = component === 'apiServer' ? [`--runtime-config=${served.join(',')}`] : [];
  return ['--feature-gates=DynamicResourceAllocation=true', ...api];
}
