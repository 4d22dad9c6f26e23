/**
 * Takes out of an object whatever could hold a secret. A bundle never reads a Secret, but people also put passwords
 * into variables, arguments and annotations. No pattern recognises them all, so only what is known to be harmless stays.
 */
import { DAEMON_CONTAINER, DRIVER_NAME } from '@compute-domains/api/names';

export const REDACTED = '<redacted>';

/** The settings of the driver's programs, as variables. A flag has the same name in lower case, with dashes. */
const SETTINGS = new RegExp(
  `^(${[
    'V|LOG_VERBOSITY(_CD_DAEMON)?|LOGGING_FORMAT|FEATURE_GATES|HTTP_ENDPOINT|METRICS_PATH|KUBE_API_(QPS|BURST)',
    'NAMESPACE|ADDITIONAL_NAMESPACES|IMAGE_NAME|LEADER_ELECTION_(ENABLED|LEASE_\\w+|RENEW_DEADLINE|RETRY_PERIOD)',
    'MAX_NODES_PER_IMEX_DOMAIN|DNS_NAME_FORMAT|IMEX_(MODE|ISOLATION|CONFIG_OVERRIDES)|(CD_DAEMON_)?PEER_CHECK_INTERVAL',
    'CD_DAEMON_(PRIORITY_CLASS|SERVICE_ACCOUNT)_NAME|PROTECT_DOMAINS|(MAX_)?KEEP_WARM|EARLY_START|WAKE_PODS|AUTOMATIC_DOMAINS',
    'RESIDENT|WORK_DIR|CD_DAEMON_(NODE_SELECTOR|AFFINITY|TOLERATIONS|MAX_UNAVAILABLE|HTTP_PORT)',
    'NVIDIA_(VISIBLE_DEVICES|DRIVER_ROOT)|CDI_ROOT',
  ].join('|')})$`,
);
const DRIVER_WORDS = /^((\/[\w/-]*\/)?compute-domain-[a-z-]+|run|check)$/;
const HARMLESS_ANNOTATIONS = /^(compute-domains|(resource\.)?nvidia\.com|resource\.kubernetes\.io|meta\.helm\.sh)\//;
const DRIVER_PROGRAM = /(?:^|[\s/])compute-domain-(controller|kubelet-plugin|daemon)(?:\s|$)/;

type Fields = Readonly<Record<string, unknown>>;

export function isFields(value: unknown): value is Fields {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

function mapFields(fields: Fields, change: (value: unknown, key: string) => unknown): Fields {
  return Object.fromEntries(Object.entries(fields).map(([key, value]) => [key, change(value, key)]));
}

/** Which of the driver's programs a container runs, if any. */
export function driverProgramOf({ name, command, args }: Fields): string | undefined {
  return name === DAEMON_CONTAINER ? 'daemon' : DRIVER_PROGRAM.exec([command, args].flat().join(' '))?.[1];
}

/**
 * A job may have an `HTTP_ENDPOINT` of its own, with a key in it. So the driver's settings are kept only in containers
 * that run one of its programs, and only in its namespaces.
 */
export function redact(object: unknown, isInDriverNamespace: boolean): unknown {
  return redactField(object, '', isInDriverNamespace);
}

/** It goes by the name of each field, at any depth, so a pod template is treated as a pod is. */
function redactField(value: unknown, key: string, isDriver: boolean): unknown {
  if (Array.isArray(value)) {
    return key === 'command' || key === 'args'
      ? redactWords(value.map(String), isDriver)
      : value.map((item) => redactField(item, key, isDriver));
  }
  if (!isFields(value)) return value;
  const staysDriver = isDriver && (!/containers$/i.test(key) || driverProgramOf(value) !== undefined);
  const inner = (field: unknown, name: string): unknown => redactField(field, name, staysDriver);
  switch (key) {
    case 'env':
    case 'httpHeaders':
      return value.value === undefined || (isDriver && SETTINGS.test(String(value.name)))
        ? value
        : { ...value, value: REDACTED };
    case 'annotations':
      return mapFields(value, (text, name) => (HARMLESS_ANNOTATIONS.test(name) ? text : REDACTED));
    // Its `options` are the resolver's, which decide how IMEX finds its peers.
    case 'dnsConfig':
      return value;
    // The free-form settings of volume drivers.
    case 'volumeAttributes':
    case 'options':
      return mapFields(value, () => REDACTED);
    case 'opaque':
      return value.driver === DRIVER_NAME ? value : { ...value, parameters: REDACTED };
    case 'httpGet':
      return { ...mapFields(value, inner), path: String(value.path ?? '/').replace(/\?.*/s, `?${REDACTED}`) };
    default: {
      const { managedFields: _, ...rest } = value;
      return mapFields(rest, inner);
    }
  }
}

function redactWords(words: readonly string[], isDriver: boolean): string[] {
  const isSetting = (flag = ''): boolean =>
    /^--?[a-z-]+$/.test(flag) && SETTINGS.test(flag.replace(/^-+/, '').replaceAll('-', '_').toUpperCase());
  return words.map((word, position) => {
    const [, flag] = /^(--?[a-z][a-z-]*)=/.exec(word) ?? [];
    if (flag) return isDriver && isSetting(flag) ? word : `${flag}=${REDACTED}`;
    const isLogLevel = words[position - 1] === '-v' && /^\d$/.test(word);
    return isDriver && (DRIVER_WORDS.test(word) || isSetting(word) || isLogLevel) ? word : REDACTED;
  });
}
