import type { DomainDaemonSet } from '@compute-domains/api/daemon-set';
import type { ComputeDomain, DomainSpec } from '@compute-domains/api/domain';
import { DOMAINS, daemonSetName, TARGET_LABEL, TEMPLATE_HASH_ANNOTATION } from '@compute-domains/api/names';
import { DAEMON_SETS, type ObjectRef, refTo } from '@compute-domains/kube/client/resource';
import { pointer } from '@compute-domains/kube/client/write';
import type { V1PodTemplateSpec } from '@kubernetes/client-node';
import { type DomainView, isTerminating, type MetadataOnly } from '../cache/view.ts';
import type { ControllerSettings } from '../flags.ts';
import {
  type ClaimApiVersion,
  claimTemplates,
  daemonClaimTemplate,
  workloadClaimTemplate,
} from './manifests/claim-template.ts';
import { daemonSet, NEVER_ROLL, podTemplate, templateHash } from './manifests/daemon-set.ts';
import { addFinalizer, create, hasFinalizer, releaseFinalizer, type Step } from './steps.ts';

export interface Installation {
  readonly settings: ControllerSettings;
  readonly claimApiVersion: ClaimApiVersion;
}

export interface SetUpPlan {
  /** They do not depend on each other. Plan again after them. */
  readonly steps: readonly Step[];
  /** The children that do not exist, or are on their way out. */
  readonly missing: readonly ObjectRef[];
  /** DaemonSets with another template than this controller's, left as they are for the sake of their pods. */
  readonly outdated: readonly DomainDaemonSet[];
}

interface Child {
  readonly ref: ObjectRef;
  readonly existing: readonly MetadataOnly[];
  readonly manifest: () => object;
}

/** Brings a live domain's children about. They are found by label, as NVIDIA's controller has generated names. */
export function planSetUp(
  view: DomainView,
  domain: ComputeDomain,
  spec: DomainSpec,
  installation: Installation,
): SetUpPlan {
  const children = [workloadChild(view, domain, spec, installation), ...daemonChildren(view, installation)];
  const absent = children.filter(({ existing }) => existing.every(isTerminating));
  const missing = absent.map(({ ref }) => ref);
  // Without the finalizer first, a deletion could slip between a child's creation and anyone knowing of it.
  if (!hasFinalizer(domain)) return { steps: [addFinalizer(DOMAINS, domain)], missing, outdated: [] };

  const deletedByHand = (object: MetadataOnly): boolean => isTerminating(object) && hasFinalizer(object);
  const steps = [
    ...view.daemonSets.filter(deletedByHand).map((object) => releaseFinalizer(DAEMON_SETS, object)),
    ...view.templates
      .filter(deletedByHand)
      .map((object) => releaseFinalizer(claimTemplates(installation.claimApiVersion), object)),
    ...absent.filter(({ existing }) => existing.length === 0).map(({ ref, manifest }) => create(ref, manifest())),
  ];
  const outdated: DomainDaemonSet[] = [];
  for (const current of installation.settings.imexMode === 'hostManaged' ? [] : view.daemonSets) {
    const template = podTemplate(view.uid, current.claimTemplateName ?? daemonSetName(view.uid), installation.settings);
    if (isTerminating(current) || current.metadata.annotations?.[TEMPLATE_HASH_ANNOTATION] === templateHash(template))
      continue;
    // A labelled node is about to get a pod, and one clique must not mix two settings.
    if (current.hasPods || view.pods.length > 0 || view.nodes.length > 0) outdated.push(current);
    else steps.push(replaceTemplate(current, template));
  }
  return { steps, missing, outdated };
}

function workloadChild(
  view: DomainView,
  domain: ComputeDomain,
  { channel }: DomainSpec,
  installation: Installation,
): Child {
  const { claimApiVersion: apiVersion, settings } = installation;
  const { namespace } = domain.metadata;
  const { name } = channel.resourceClaimTemplate;
  const mode = settings.imexMode === 'hostManaged' ? 'Single' : channel.allocationMode;
  return {
    ref: { resource: claimTemplates(apiVersion), namespace, name },
    existing: view.templates.filter(({ metadata }) => metadata.namespace === namespace && metadata.name === name),
    manifest: () => workloadClaimTemplate({ apiVersion, domainUID: view.uid, name }, mode),
  };
}

function daemonChildren(view: DomainView, { claimApiVersion: apiVersion, settings }: Installation): Child[] {
  if (settings.imexMode === 'hostManaged') return [];
  const { namespace } = settings;
  const templates = view.templates.filter(
    ({ metadata }) => metadata.namespace === namespace && metadata.labels?.[TARGET_LABEL] === 'Daemon',
  );
  const local = view.daemonSets.filter(({ metadata }) => metadata.namespace === namespace);
  const name = local[0]?.claimTemplateName ?? templates[0]?.metadata.name ?? daemonSetName(view.uid);
  const set: Child = {
    ref: { resource: DAEMON_SETS, namespace, name: daemonSetName(view.uid) },
    existing: view.daemonSets,
    manifest: () => daemonSet(view.uid, podTemplate(view.uid, name, settings)),
  };
  // A DaemonSet in an additional namespace has its template there, where nothing is created.
  if (local.length === 0 && view.daemonSets.length > 0) return [set];
  const template: Child = {
    ref: { resource: claimTemplates(apiVersion), namespace, name },
    existing: templates.filter(({ metadata }) => metadata.name === name),
    manifest: () => daemonClaimTemplate({ apiVersion, domainUID: view.uid, name }),
  };
  return [template, set];
}

/** The strategy changes in the same write, so that even a pod that the caches have yet to show is not replaced. */
function replaceTemplate(current: DomainDaemonSet, template: V1PodTemplateSpec): Step {
  const subject = refTo(DAEMON_SETS, current);
  const annotations = { ...current.metadata.annotations, [TEMPLATE_HASH_ANNOTATION]: templateHash(template) };
  const body = [
    { op: 'test', path: pointer('metadata', 'resourceVersion'), value: current.metadata.resourceVersion },
    { op: 'add', path: pointer('metadata', 'annotations'), value: annotations },
    { op: 'add', path: pointer('spec', 'updateStrategy'), value: NEVER_ROLL },
    { op: 'add', path: pointer('spec', 'template'), value: template },
  ] as const;
  return { action: 'update', subject, write: { verb: 'patch', target: subject, body } };
}
