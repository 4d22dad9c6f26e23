/** What nvidia-smi says about the node's part in the NVLink fabric. */
import type { HealthVerdict } from '@compute-domains/api/health-report';
import { firstFew, oneLine } from '@compute-domains/api/text';
import type { Clock } from '@compute-domains/service/clock';
import { messageOf } from '@compute-domains/service/errors';
import type { CtlResult } from '../imex/answer.ts';
import { type CtlLimits, runTool } from '../imex/ctl.ts';
import { type Gpu, parseSmiLog, type SmiLog } from './smi-log.ts';

const SMI = 'nvidia-smi';
/** Eight GPUs print about 350 KiB. */
const LIMITS: CtlLimits = { timeoutMs: 30_000, maxBytes: 4 * 1024 * 1024 };
/** By nvidia-smi's manual, a GPU has fallen off the bus or has otherwise become inaccessible. */
const EXIT_GPU_LOST = 15;

export function querySmi(clock: Clock, signal: AbortSignal): Promise<CtlResult> {
  return runTool(SMI, ['-q', '-x'], LIMITS, clock, signal);
}

export interface FabricReading {
  readonly verdict: HealthVerdict;
  readonly driverVersion?: string | undefined;
  /** Set when all GPUs have registered in one clique. */
  readonly cliqueID?: string | undefined;
}

const verdict = (status: HealthVerdict['status'], reason: string, message: string): HealthVerdict => ({
  status,
  reason,
  message: oneLine(message),
});
const unknown = (message: string): HealthVerdict => verdict('Unknown', 'FabricNotChecked', message);

const LOST_ADVICE = 'Reboot the node, and have the GPU replaced if it stays lost.';

/** `givenClique` is the one that the kubelet plugin gave the daemon, and is empty if it gave none. */
export function judgeFabric(result: CtlResult, givenClique: string): FabricReading {
  if (result.kind === 'failed') return { verdict: unknown(result.message) };
  const { code, stdout, stderr } = result;
  const said = oneLine(`${stdout.replace(/<\?xml[\s\S]*<\/nvidia_smi_log>|<\?xml[\s\S]*/, '')} ${stderr}`, 120);
  const isLost = code === EXIT_GPU_LOST || said.includes('GPU is lost');
  const lost = verdict('False', 'GPULost', `${SMI} cannot reach a GPU${said && `: ${said}`}. ${LOST_ADVICE}`);
  let log: SmiLog;
  try {
    log = parseSmiLog(stdout);
  } catch (error) {
    if (isLost && givenClique) return { verdict: lost };
    const fault =
      code === 0 ? `printed no valid XML: ${messageOf(error)}` : `exited with ${code}${said && `: ${said}`}`;
    return { verdict: unknown(`${SMI} ${fault}`) };
  }
  const { driverVersion, gpus } = log;
  if (!givenClique && !gpus.some(isInFabric)) {
    return { driverVersion, verdict: verdict('True', 'NoFabric', 'its GPUs are in no multi-node NVLink fabric') };
  }
  const cliques = [...new Set(gpus.map(cliqueOf))];
  const found = faultOf(gpus) ?? (isLost ? lost : undefined) ?? judgeClique(cliques, givenClique);
  return { driverVersion, verdict: found, cliqueID: cliques.length === 1 ? cliques[0] : undefined };
}

/** GPUs that share only an NVSwitch inside their node, as on an HGX board, register in a cluster whose UUID is all zeros. */
function cliqueOf({ values }: Gpu): string | undefined {
  const [cluster = '', clique] = [values.get('fabric/clusterUuid'), values.get('fabric/cliqueId')];
  const isRegistered = values.get('fabric/state') === 'Completed' && /[1-9a-f]/i.test(cluster) && clique;
  return isRegistered ? `${cluster.toLowerCase()}.${clique}` : undefined;
}

function isInFabric(gpu: Gpu): boolean {
  return cliqueOf(gpu) !== undefined || whyUnregistered(gpu) !== undefined;
}

function whyUnregistered({ values }: Gpu): string | undefined {
  const [state, status = 'Success'] = [values.get('fabric/state'), values.get('fabric/status')];
  if (state === 'Completed') return status === 'Success' ? undefined : `status ${status}`;
  return state && `state ${state}`;
}

/** The summary decides. Drivers before 580 have none, and are judged by the details that it sums up. */
function healthOf({ values }: Gpu): { readonly summary: string | undefined; readonly details: string } {
  const value = (name: string): string | undefined => values.get(`fabric/health/${name}`);
  const flags = ['route_unhealthy', 'route_recovery_in_progress', 'access_timeout_recovery'];
  const raised = flags.filter((name) => value(name) === 'True');
  const stated = Object.entries({ bandwidth: 'Full', incorrect_configuration: 'None' }).flatMap(([name, sound]) =>
    (value(name) ?? sound) === sound ? [] : `${name} ${value(name)}`,
  );
  const limited = value('bandwidth') === 'Degraded' ? 'Limited Capacity' : undefined;
  const summary = value('summary') ?? (raised.includes('route_unhealthy') ? 'Unhealthy' : limited);
  return { summary, details: [summary, ...raised, ...stated].join(', ') };
}

function whyReset({ values, error }: Gpu): string | undefined {
  // Other actions, such as the recovery of an IMEX domain, concern a job and not the GPU.
  const action = values.get('gpu_recovery_action') ?? '';
  if (/reset|reboot|drain/i.test(action)) return `recovery action ${action}`;
  return error === 'needsReset' || values.get('gpu_reset_status/reset_required') === 'Yes'
    ? 'reset required'
    : undefined;
}

const withSummary =
  (wanted: string) =>
  (gpu: Gpu): string | undefined => {
    const { summary, details } = healthOf(gpu);
    return summary === wanted ? details : undefined;
  };

/** Gravest first. */
const FAULTS: readonly (readonly [reason: string, find: (gpu: Gpu) => string | undefined, advice: string])[] = [
  ['GPULost', ({ error }) => (error === 'lost' ? 'GPU is lost' : undefined), LOST_ADVICE],
  ['GPUNeedsReset', whyReset, 'Drain the node, then reset the GPU or reboot.'],
  ['FabricNotRegistered', whyUnregistered, "Check the rack's fabric manager and this node's NVLink connections."],
  ['FabricUnhealthy', withSummary('Unhealthy'), "Check the rack's NVLink switches, then reset the GPU."],
  ['FabricDegraded', withSummary('Limited Capacity'), 'Look for links that are down with nvidia-smi nvlink --status.'],
];

function faultOf(gpus: readonly Gpu[]): HealthVerdict | undefined {
  for (const [reason, find, advice] of FAULTS) {
    const hit = gpus.filter(find);
    if (!hit[0]) continue;
    const ids = firstFew(
      hit.map(({ id }) => id),
      2,
    );
    return verdict('False', reason, `GPU ${ids}: ${find(hit[0])}. ${advice}`);
  }
  return undefined;
}

function judgeClique(cliques: readonly (string | undefined)[], given: string): HealthVerdict {
  const known = cliques.filter((clique) => clique !== undefined).sort();
  if (known.length > 1) {
    const message = `its GPUs are in different cliques: ${firstFew(known, 2)}. Check the rack's NVLink partitions.`;
    return verdict('False', 'CliqueMismatch', message);
  }
  if (known[0] && known[0] !== given) {
    const advice = "Restart NVIDIA's kubelet plugin, then delete the daemon's pod.";
    const message = `its GPUs are in clique ${known[0]}, but its daemon was given ${given || 'none'}. ${advice}`;
    return verdict('False', given ? 'CliqueMismatch' : 'NoClique', message);
  }
  if (cliques.length !== 1 || !known[0]) return unknown(`${SMI} shows no fabric for some or all of the GPUs`);
  return verdict('True', 'Healthy', 'no check has found a fault');
}
