export type FeatureGates = ReadonlyMap<string, boolean>;

export const CLIQUES_GATE = 'ComputeDomainCliques';
export const DNS_NAMES_GATE = 'IMEXDaemonsWithDNSNames';
export const HOST_MANAGED_GATE = 'HostManagedIMEXDaemon';

/** Under these gates NVIDIA's kubelet plugin waits for a controller that admits each claim, which ours does not do. */
const NEWER_GATES = ['ComputeDomainChannelReservations', 'ComputeDomainDaemonSet'];

/** A setting of NVIDIA's later releases. Both programs read it, only to refuse what they cannot do. */
export const DAEMON_LIFECYCLE_FLAG = {
  name: 'imex-daemon-lifecycle',
  description: 'Only perComputeDomain.',
  default: 'perComputeDomain',
  parse(text: string): 'perComputeDomain' {
    if (text === 'perComputeDomain') return text;
    const advice =
      text === 'hostManaged'
        ? 'give the controller --imex-mode=hostManaged instead'
        : "daemons that all domains share need NVIDIA's controller";
    throw new Error(`${JSON.stringify(text)} is not supported, only perComputeDomain: ${advice}`);
  },
} as const;

/** Go's `strconv.ParseBool`. */
export function parseBoolean(text: string): boolean {
  if (/^(1|t|T|true|TRUE|True)$/.test(text)) return true;
  if (/^(0|f|F|false|FALSE|False)$/.test(text)) return false;
  throw new Error(`${JSON.stringify(text)} is neither true nor false`);
}

/** `K=V,K=V,`, the form of both feature gates and IMEX overrides. The last value of a key wins. */
export function parsePairs(text: string): Map<string, string> {
  const pairs = new Map<string, string>();
  for (const pair of text.split(',')) {
    if (pair.trim() === '') continue;
    const [, key, value] = /^\s*(\w+)\s*=(.*)$/s.exec(pair) ?? [];
    if (key === undefined || value === undefined)
      throw new Error(`${JSON.stringify(pair)} is not of the form Name=value`);
    pairs.set(key, value.trim());
  }
  return pairs;
}

export function formatPairs(pairs: ReadonlyMap<string, string | boolean>): string {
  return [...pairs].map(([key, value]) => `${key}=${value},`).join('');
}

/** Unknown gates pass: NVIDIA's chart gives every program the gates of all. */
export function parseFeatureGates(text: string): FeatureGates {
  const gates = new Map<string, boolean>();
  for (const [name, value] of parsePairs(text)) {
    try {
      gates.set(name, parseBoolean(value));
    } catch {
      throw new Error(`gate ${name} must be true or false, not ${JSON.stringify(value)}`);
    }
  }
  if (gates.get(DNS_NAMES_GATE) === false) {
    throw new Error(`${DNS_NAMES_GATE}=false is not supported: use DNS names, which need driver 570.158.01 or newer`);
  }
  for (const name of NEWER_GATES) {
    if (gates.get(name)) throw new Error(`${name}=true is not supported: turn it off, or use NVIDIA's controller`);
  }
  return gates;
}
