/**
 * Parsers for what an operator may add to the daemon pods. A mistake here would otherwise show only when a job needs a
 * daemon, so it stops the controller's start instead.
 */
import { describeIssue } from '@compute-domains/api/meta';
import {
  ASSIGNMENT_ANNOTATION,
  CLIQUE_LABEL,
  DOMAIN_LABEL,
  isDnsSubdomain,
  RESIDENT_LABEL,
  RESTARTS_ANNOTATION,
  TEMPLATE_HASH_ANNOTATION,
} from '@compute-domains/api/names';
import * as v from 'valibot';

/** The chart's PodMonitor selects the daemon pods by these. */
export const DAEMON_POD_LABELS = {
  'app.kubernetes.io/name': 'compute-domains',
  'app.kubernetes.io/component': 'daemon',
} as const;

const RESERVED_LABELS = [
  DOMAIN_LABEL,
  CLIQUE_LABEL,
  RESIDENT_LABEL,
  ...Object.keys(DAEMON_POD_LABELS),
  'controller-revision-hash',
  'pod-template-generation',
];

/** Variables of the daemon that a flag of the controller sets, each with that flag. */
const VARIABLES_WITH_FLAGS: ReadonlyMap<string, string> = new Map([
  ['DNS_NAME_FORMAT', 'dns-name-format'],
  ['FEATURE_GATES', 'feature-gates'],
  ['HEALTH_CHECK_INTERVAL', 'health-check-interval'],
  ['HTTP_ENDPOINT', 'cd-daemon-http-port'],
  ['IMEX_CONFIG_OVERRIDES', 'imex-config-overrides'],
  ['LOGGING_FORMAT', 'logging-format'],
  ['MAX_NODES_PER_IMEX_DOMAIN', 'max-nodes-per-imex-domain'],
  ['PEER_CHECK_INTERVAL', 'cd-daemon-peer-check-interval'],
  ['SELF_TEST_INTERVAL', 'self-test-interval'],
  ['V', 'log-verbosity-cd-daemon'],
]);

/** Variables that the DaemonSet or NVIDIA's plugin sets, and paths that the plugin and IMEX rely on. */
const FIXED_VARIABLES = [
  'CLIQUE_ID',
  'COMPUTE_DOMAIN_NAME',
  'COMPUTE_DOMAIN_NAMESPACE',
  'COMPUTE_DOMAIN_UUID',
  'HOSTS_FILE',
  'IMEX_DAEMON_LIFECYCLE',
  'IMEX_DIR',
  'IMEX_STATE_DIR',
  'NODE_NAME',
  'NVIDIA_VISIBLE_DEVICES',
  'POD_IP',
  'POD_NAME',
  'POD_NAMESPACE',
  'POD_UID',
  'RESIDENT',
  'WORK_DIR',
];

function jsonOf<Schema extends v.GenericSchema>(schema: Schema): (text: string) => v.InferOutput<Schema> {
  return (text) => {
    const result = v.safeParse(schema, JSON.parse(text));
    if (!result.success) throw new Error(describeIssue(result.issues));
    return result.output;
  };
}

function isLabelValue(text: string): boolean {
  return /^([a-z0-9]([-\w.]{0,61}[a-z0-9])?)?$/i.test(text);
}

function isQualifiedName(text: string): boolean {
  const slash = text.indexOf('/');
  const name = text.slice(slash + 1);
  return name !== '' && isLabelValue(name) && (slash < 0 || isDnsSubdomain(text.slice(0, slash)));
}

/** Helm's `--set` turns `true` and `8081` into a boolean and a number. A fraction may have lost digits, so it is refused. */
const scalar = v.pipe(
  v.union([v.string(), v.boolean(), v.pipe(v.number(), v.safeInteger('write it in quotes'))], 'not a string'),
  v.transform(String),
);

/** Valibot would take a list for a map of its positions. */
const notAList = v.custom<unknown>((value) => !Array.isArray(value), 'expected a map, not a list');

function metadataMap(
  reserved: readonly string[],
  value: v.GenericSchema<string | boolean | number, string>,
): v.GenericSchema<unknown, Record<string, string>> {
  const key = v.pipe(
    v.string(),
    v.check(isQualifiedName, 'not a valid key'),
    v.notValues(reserved, 'reserved, and cannot be set'),
  );
  // Sorted, so that the same settings give the same template in any order.
  const sorted = (map: Record<string, string>): Record<string, string> =>
    Object.fromEntries(Object.entries(map).sort());
  return v.pipe(notAList, v.record(key, value, 'expected a map'), v.transform(sorted));
}

export const parsePodAnnotations = jsonOf(
  metadataMap([ASSIGNMENT_ANNOTATION, RESTARTS_ANNOTATION, TEMPLATE_HASH_ANNOTATION], scalar),
);

export const parsePodLabels = jsonOf(
  metadataMap(RESERVED_LABELS, v.pipe(scalar, v.check(isLabelValue, 'not a valid label value'))),
);

/** The API server drops a field that it does not know, so a misspelt one would go unnoticed. */
const UNKNOWN = 'not a known field';
const text = v.optional(v.string());
const flag = v.optional(v.boolean());

const keySelector = v.optional(v.strictObject({ name: v.string(), key: v.string(), optional: flag }, UNKNOWN));
const sourceSchema = v.pipe(
  v.strictObject(
    {
      configMapKeyRef: keySelector,
      secretKeyRef: keySelector,
      fieldRef: v.optional(v.strictObject({ apiVersion: text, fieldPath: v.string() }, UNKNOWN)),
      resourceFieldRef: v.optional(
        v.strictObject({ containerName: text, resource: v.string(), divisor: v.optional(scalar) }, UNKNOWN),
      ),
    },
    UNKNOWN,
  ),
  v.check((source) => Object.keys(source).length === 1, 'needs exactly one source'),
);
const variableName = v.pipe(
  v.string(),
  v.regex(/^[-._a-z][-.\w]*$/i, 'not a valid name for a variable'),
  v.notValues(FIXED_VARIABLES, ({ input }) => `${input} is reserved, and cannot be set`),
  v.check(
    (name) => !VARIABLES_WITH_FLAGS.has(name),
    ({ input }) => `${input} cannot be set here; use --${VARIABLES_WITH_FLAGS.get(input)}`,
  ),
);
const variableSchema = v.pipe(
  v.strictObject({ name: variableName, value: v.optional(scalar), valueFrom: v.optional(sourceSchema) }, UNKNOWN),
  v.check(({ value, valueFrom }) => !value || !valueFrom, 'has both value and valueFrom'),
);

export const parseExtraEnv = jsonOf(
  v.pipe(
    v.array(variableSchema, 'expected a list of {name, value}'),
    v.checkItems(
      ({ name }, position, all) => all.findIndex((other) => other.name === name) === position,
      ({ input }) => `${input.name} is set twice`,
    ),
  ),
);

const NEEDS_ROOT = 'the daemon must run as root, because it writes /etc/hosts';
const capabilityNames = v.optional(v.array(v.string()));
const profile = v.optional(
  v.strictObject({ type: v.picklist(['RuntimeDefault', 'Localhost', 'Unconfined']), localhostProfile: text }, UNKNOWN),
);

export const parseSecurityContext = jsonOf(
  v.pipe(
    notAList,
    v.strictObject(
      {
        allowPrivilegeEscalation: flag,
        appArmorProfile: profile,
        capabilities: v.optional(v.strictObject({ add: capabilityNames, drop: capabilityNames }, UNKNOWN)),
        privileged: flag,
        procMount: v.optional(v.picklist(['Default', 'Unmasked'])),
        readOnlyRootFilesystem: flag,
        runAsGroup: v.optional(v.pipe(v.number(), v.integer(), v.minValue(0))),
        runAsNonRoot: v.optional(v.literal(false, NEEDS_ROOT)),
        runAsUser: v.optional(v.literal(0, NEEDS_ROOT)),
        seLinuxOptions: v.optional(v.strictObject({ level: text, role: text, type: text, user: text }, UNKNOWN)),
        seccompProfile: profile,
      },
      UNKNOWN,
    ),
  ),
);

const quantity = v.pipe(
  v.union([v.string(), v.number()]),
  v.transform(String),
  v.regex(/^(\d+\.?\d*|\.\d+)([numkMGTPE]|[KMGTPE]i|[eE][-+]?\d+)?$/, 'not a quantity such as 100m or 128Mi'),
);
const quantities = v.optional(v.record(v.string(), quantity));

const resourcesSchema = v.strictObject(
  { requests: quantities, limits: quantities },
  'only requests and limits are known',
);
type Resources = v.InferOutput<typeof resourcesSchema>;

/** Kubernetes lets the request be below the limit only for these. */
const OVERCOMMITTED_RESOURCES = ['cpu', 'memory', 'ephemeral-storage'];

/**
 * Kubernetes turns a limit that has no request into a request, and a critical pod with a request preempts a job that has
 * filled its node. So a limit gets a request of 0.
 */
function withZeroRequests({ requests, limits }: Resources): Resources {
  const zeros = OVERCOMMITTED_RESOURCES.filter((name) => limits?.[name] !== undefined).map((name) => [name, '0']);
  return { requests: { ...Object.fromEntries(zeros), ...requests }, limits };
}

export const parseResources = jsonOf(v.pipe(resourcesSchema, v.transform(withZeroRequests)));

export const parseNodeSelector = jsonOf(
  metadataMap([], v.pipe(scalar, v.check(isLabelValue, 'not a valid label value'))),
);

const requirementSchema = v.pipe(
  v.strictObject(
    {
      key: v.pipe(v.string(), v.check(isQualifiedName, 'not a valid key')),
      operator: v.picklist(['In', 'NotIn', 'Exists', 'DoesNotExist', 'Gt', 'Lt']),
      values: v.optional(v.array(scalar)),
    },
    UNKNOWN,
  ),
  v.check(
    ({ operator, values = [] }) =>
      operator.endsWith('In') ? values.length > 0 : values.length === (operator.includes('Exist') ? 0 : 1),
    'In and NotIn need values, Gt and Lt need one, and Exists and DoesNotExist take none',
  ),
  // The API server drops an empty list, and the stored terms must equal ours.
  v.transform(({ values, ...rest }) => (values?.length ? { ...rest, values } : rest)),
);
const requirements = v.optional(v.pipe(v.array(requirementSchema), v.nonEmpty('is empty')));
const termSchema = v.pipe(
  v.strictObject({ matchExpressions: requirements, matchFields: requirements }, UNKNOWN),
  v.check((term) => Object.keys(term).length > 0, 'an empty term matches no node'),
);
const ONLY_REQUIRED = 'a DaemonSet heeds only nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution';
const requiredSchema = v.strictObject(
  { nodeSelectorTerms: v.pipe(v.array(termSchema), v.nonEmpty('is empty')) },
  UNKNOWN,
);

/** Gives the terms of a pod's affinity, or undefined for an empty one. */
export const parseAffinity = jsonOf(
  v.pipe(
    notAList,
    v.strictObject(
      {
        nodeAffinity: v.optional(
          v.strictObject({ requiredDuringSchedulingIgnoredDuringExecution: requiredSchema }, ONLY_REQUIRED),
        ),
      },
      ONLY_REQUIRED,
    ),
    v.transform(({ nodeAffinity }) => nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms),
  ),
);

export const parseTolerations = jsonOf(
  v.array(
    v.strictObject(
      {
        key: text,
        operator: v.optional(v.picklist(['Equal', 'Exists'])),
        value: v.optional(scalar),
        effect: v.optional(v.picklist(['', 'NoSchedule', 'PreferNoSchedule', 'NoExecute'])),
        tolerationSeconds: v.optional(v.never('a daemon must outlast every job on its node')),
      },
      UNKNOWN,
    ),
    'expected a list of tolerations',
  ),
);
