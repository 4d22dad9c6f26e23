/** How many pods a workload asks for, by its own spec. The pods that exist cannot tell, since a quota may refuse the rest. */
import * as v from 'valibot';

/** Pods that are made from one template, as Kueue uses the word. */
export interface PodSet {
  readonly name: string;
  /** How many run at once in one gang. What the workload's status records as completed is left out. */
  readonly count: number;
  /** The pod template, unparsed. */
  readonly template: unknown;
  /** The pod sets that must complete before these pods are created. They never run at the same time as these. */
  readonly after: readonly string[];
}

export interface JobSize {
  /** A LeaderWorkerSet has one gang for each replica. Every other kind has one in all. */
  readonly gangs: number;
  readonly podSets: readonly PodSet[];
}

const countOr = (fallback: number) => v.nullish(v.pipe(v.number(), v.safeInteger(), v.minValue(0)), fallback);
const listOf = <T extends v.GenericSchema>(item: T) => v.nullish(v.array(item), []);
const template = v.optional(v.unknown());

function oneGang(podSets: readonly PodSet[]): JobSize {
  return { gangs: 1, podSets };
}

function podSet(name: string, count: number, template: unknown, after: readonly string[] = []): PodSet {
  return { name, count, template, after };
}

type Reader = (raw: unknown) => JobSize | undefined;

function reader<T>(schema: v.GenericSchema<unknown, T>, read: (object: T) => JobSize | undefined): Reader {
  return (raw) => {
    const parsed = v.safeParse(schema, raw);
    return parsed.success ? read(parsed.output) : undefined;
  };
}

const replicated = reader(v.object({ spec: v.object({ replicas: countOr(1), template }) }), ({ spec }) =>
  oneGang([podSet('main', spec.replicas, spec.template)]),
);

const jobSpec = v.object({ parallelism: countOr(1), completions: v.nullish(v.number()), template });
const jobStatus = v.object({
  succeeded: countOr(0),
  uncountedTerminatedPods: v.nullish(v.object({ succeeded: listOf(v.string()) }), {}),
});

/** Without `completions`, a Job makes no more pods once one has succeeded. */
function podsOfJob({ parallelism, completions }: v.InferOutput<typeof jobSpec>, succeeded: number): number {
  return Math.max(0, Math.min(parallelism, (completions ?? (succeeded > 0 ? 0 : Infinity)) - succeeded));
}

const job = reader(v.object({ spec: jobSpec, status: v.nullish(jobStatus, {}) }), ({ spec, status }) => {
  const succeeded = status.succeeded + status.uncountedTerminatedPods.succeeded.length;
  return oneGang([podSet('main', podsOfJob(spec, succeeded), spec.template)]);
});

const replicatedJob = v.object({
  name: v.string(),
  replicas: countOr(1),
  template: v.object({ spec: jobSpec }),
  dependsOn: listOf(v.object({ name: v.string(), status: v.string() })),
});
const jobSet = reader(
  v.object({
    spec: v.object({ replicatedJobs: listOf(replicatedJob) }),
    status: v.nullish(
      v.object({ replicatedJobsStatus: listOf(v.object({ name: v.string(), succeeded: countOr(0) })) }),
      {},
    ),
  }),
  ({ spec, status }) => {
    const succeeded = new Map(status.replicatedJobsStatus.map((each) => [each.name, each.succeeded]));
    const sets = new Map<string, PodSet>();
    // A Job can depend only on earlier ones. One that waits for another to be Ready also waits for all that one waits for.
    for (const { name, replicas, template, dependsOn } of spec.replicatedJobs) {
      const after = dependsOn.flatMap((on) => [
        ...(sets.get(on.name)?.after ?? []),
        ...(on.status === 'Complete' ? [on.name] : []),
      ]);
      const count = Math.max(0, replicas - (succeeded.get(name) ?? 0)) * podsOfJob(template.spec, 0);
      sets.set(name, podSet(name, count, template.spec.template, [...new Set(after)]));
    }
    return oneGang([...sets.values()]);
  },
);

const leaderWorkerSet = reader(
  v.object({
    spec: v.object({
      replicas: countOr(1),
      leaderWorkerTemplate: v.object({ size: countOr(1), leaderTemplate: template, workerTemplate: template }),
    }),
  }),
  ({ spec: { replicas, leaderWorkerTemplate } }) => {
    const { size, workerTemplate, leaderTemplate = workerTemplate } = leaderWorkerTemplate;
    const podSets = [podSet('leader', 1, leaderTemplate), podSet('worker', Math.max(0, size - 1), workerTemplate)];
    return { gangs: replicas, podSets };
  },
);

/** Kubeflow's kinds differ only in the name of this field. A role without `replicas` has one, except an MPIJob's workers. */
function kubeflow(field: string, defaultWorkers = 1): Reader {
  const roles = v.record(v.string(), v.object({ replicas: v.nullish(v.number()), template }));
  return reader(v.object({ spec: v.object({ [field]: roles }) }), ({ spec }) =>
    oneGang(
      Object.entries(spec[field] ?? {}).map(([name, role]) =>
        podSet(name, role.replicas ?? (name === 'Worker' ? defaultWorkers : 1), role.template),
      ),
    ),
  );
}

const rayGroup = v.object({
  groupName: v.string(),
  replicas: countOr(0),
  minReplicas: countOr(0),
  maxReplicas: countOr(Number.MAX_SAFE_INTEGER),
  numOfHosts: countOr(1),
  suspend: v.nullish(v.boolean(), false),
  template,
});
const raySpec = v.object({ headGroupSpec: v.object({ template }), workerGroupSpecs: listOf(rayGroup) });

function sizeOfRay({ headGroupSpec, workerGroupSpecs }: v.InferOutput<typeof raySpec>): JobSize {
  const workers = workerGroupSpecs.map((group) => {
    const replicas = Math.min(Math.max(group.replicas, group.minReplicas), group.maxReplicas);
    return podSet(group.groupName, group.suspend ? 0 : replicas * group.numOfHosts, group.template);
  });
  return oneGang([podSet('head', 1, headGroupSpec.template), ...workers]);
}

const volcanoJob = reader(
  v.object({
    spec: v.object({ tasks: v.array(v.object({ name: v.optional(v.string(), ''), replicas: countOr(0), template })) }),
  }),
  ({ spec }) => oneGang(spec.tasks.map((task) => podSet(task.name, task.replicas, task.template))),
);

/** By `Kind.group`. A TrainJob is not here, because its size also depends on its runtime: read its JobSet instead. */
const READERS: ReadonlyMap<string, Reader> = new Map([
  ['Job.batch', job],
  ['Deployment.apps', replicated],
  ['ReplicaSet.apps', replicated],
  ['StatefulSet.apps', replicated],
  ['JobSet.jobset.x-k8s.io', jobSet],
  ['LeaderWorkerSet.leaderworkerset.x-k8s.io', leaderWorkerSet],
  ['MPIJob.kubeflow.org', kubeflow('mpiReplicaSpecs', 0)],
  ['PyTorchJob.kubeflow.org', kubeflow('pytorchReplicaSpecs')],
  ['TFJob.kubeflow.org', kubeflow('tfReplicaSpecs')],
  ['JAXJob.kubeflow.org', kubeflow('jaxReplicaSpecs')],
  ['PaddleJob.kubeflow.org', kubeflow('paddleReplicaSpecs')],
  ['XGBoostJob.kubeflow.org', kubeflow('xgbReplicaSpecs')],
  ['RayCluster.ray.io', reader(v.object({ spec: raySpec }), ({ spec }) => sizeOfRay(spec))],
  [
    'RayJob.ray.io',
    reader(v.object({ spec: v.object({ rayClusterSpec: raySpec }) }), ({ spec }) => sizeOfRay(spec.rayClusterSpec)),
  ],
  ['Job.batch.volcano.sh', volcanoJob],
]);

/** Undefined when the size is unknown: the kind is not listed above, or its spec has another shape. */
export function jobSizeOf(
  type: { readonly apiVersion: string; readonly kind: string },
  raw: unknown,
): JobSize | undefined {
  return READERS.get(`${type.kind}.${type.apiVersion.split('/')[0]}`)?.(raw);
}
