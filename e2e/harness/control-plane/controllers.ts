import { writeFileSync } from 'node:fs';
import { controlPlaneTool } from '../paths.ts';
import { Child, type Command } from '../processes/child.ts';
import { draFlags } from './version.ts';

/**
 * The Go programs of a short-lived cluster spend much of their CPU time collecting a small heap. vitest.config.mts sets
 * GOMAXPROCS for the scenarios, and the benchmark runs without it.
 */
export const GO_ENV: Command['env'] = { GOGC: '400', GOMAXPROCS: process.env.GOMAXPROCS };

const CONTROLLERS = [
  'clusterrole-aggregation',
  'daemonset',
  'deployment',
  'garbagecollector',
  'job',
  'namespace',
  'replicaset',
  'resource-claim-controller',
  'resourcequota',
  'serviceaccount',
  'statefulset',
];
const [QPS, BURST] = [500, 1000];

/** Starts kube-controller-manager and kube-scheduler. Unless told otherwise, neither waits for its own rate limit. */
export function startControllers(kubeconfig: string, defaultRequestLimits: boolean): Child[] {
  const common = ['--secure-port=0', ...draFlags('client')];
  const managerFlags = [
    `--kubeconfig=${kubeconfig}`,
    `--controllers=${CONTROLLERS.join(',')}`,
    '--leader-elect=false',
    // As kubeadm and the clouds run it. The chart's policy on evictions knows the DaemonSet controller by its account.
    '--use-service-account-credentials',
    ...(defaultRequestLimits ? [] : [`--kube-api-qps=${QPS}`, `--kube-api-burst=${BURST}`]),
  ];
  const schedulerConfig = {
    apiVersion: 'kubescheduler.config.k8s.io/v1',
    kind: 'KubeSchedulerConfiguration',
    leaderElection: { leaderElect: false },
    ...(defaultRequestLimits
      ? { clientConnection: { kubeconfig } }
      : { clientConnection: { kubeconfig, qps: QPS, burst: BURST }, podMaxBackoffSeconds: 1 }),
  };
  const configFile = `${kubeconfig}.scheduler`;
  writeFileSync(configFile, JSON.stringify(schedulerConfig));
  return [
    new Child({
      command: controlPlaneTool('kube-controller-manager'),
      args: [...managerFlags, ...common],
      env: GO_ENV,
    }),
    new Child({
      command: controlPlaneTool('kube-scheduler'),
      args: [`--config=${configFile}`, ...common],
      env: GO_ENV,
    }),
  ];
}
