import { domainOfTemplate, originalOf, originOf } from '@compute-domains/api/children';
import { isTerminating } from '@compute-domains/api/meta';
import { DOMAIN_LABEL, daemonSetName, ORIGIN_ANNOTATION, TARGET_LABEL } from '@compute-domains/api/names';
import { refTo } from '@compute-domains/kube/client/resource';
import { parseMetadata } from '../cache/projections.ts';
import { type Child, type DomainView, daemonSetsOf } from '../cache/view.ts';
import type { ChildKind, ChildSettings, ChildUpdates, DesiredChild } from './child-kind.ts';
import { claimTemplates, daemonClaimTemplate, workloadClaimTemplate } from './manifests/claim-template.ts';
import { mergeMetadata } from './steps.ts';

/** A domain has one template for its workload's channel, and one for its daemons' device. */
export function claimTemplateKind({ settings, claimApiVersion: apiVersion }: ChildSettings): ChildKind {
  const resource = claimTemplates(apiVersion);
  const isHostManaged = settings.imexMode === 'hostManaged';
  return {
    resource,
    scope: 'cluster',
    labelSelector: DOMAIN_LABEL,
    metadataOnly: true,
    parse: (raw) => ({ resource, ...parseMetadata(raw) }),
    domainOf: domainOfTemplate,
    nameTakenReason: 'TemplateNameConflict',
    desired(view, { metadata: { namespace } }, { channel }): DesiredChild[] {
      const { name } = channel.resourceClaimTemplate;
      const mode = isHostManaged ? 'Single' : channel.allocationMode;
      const workload: DesiredChild = {
        ref: { resource, namespace, name },
        existing: templatesIn(view, namespace).filter(({ metadata }) => metadata.name === name),
        manifest: () =>
          workloadClaimTemplate(
            { apiVersion, domainUID: view.uid, name },
            mode,
            originOf(view.uid, { namespace, name }),
          ),
      };
      const daemonSets = daemonSetsOf(view);
      // A DaemonSet in an additional namespace has its template there, where nothing is created.
      const isElsewhere =
        daemonSets.length > 0 && daemonSets.every(({ metadata }) => metadata.namespace !== settings.namespace);
      if (isHostManaged || isElsewhere) return [workload];

      const daemonName = daemonTemplateName(view, settings.namespace);
      const daemon: DesiredChild = {
        ref: { resource, namespace: settings.namespace, name: daemonName },
        existing: daemonTemplatesIn(view, settings.namespace).filter(({ metadata }) => metadata.name === daemonName),
        manifest: () => daemonClaimTemplate({ apiVersion, domainUID: view.uid, name: daemonName }),
      };
      return [workload, daemon];
    },
    // An adopted template has no origin yet. Should it outlive its domain, nothing else would tell it from a copy.
    updates(view): ChildUpdates {
      const name = view.domain?.spec?.channel.resourceClaimTemplate.name;
      const steps = templatesIn(view, view.domain?.metadata.namespace)
        .filter((each) => each.metadata.name === name && !isTerminating(each) && originalOf(each) !== view.uid)
        .map((template) => {
          const annotations = { [ORIGIN_ANNOTATION]: originOf(view.uid, template.metadata) };
          return mergeMetadata('note the origin of', refTo(resource, template), template, { annotations });
        });
      return { steps, outdated: [] };
    },
  };
}

/** An adopted domain keeps the name that NVIDIA's controller generated. */
export function daemonTemplateName(view: DomainView, namespace: string): string {
  const daemonSet = daemonSetsOf(view).find(({ metadata }) => metadata.namespace === namespace);
  return (
    daemonSet?.claimTemplateName ?? daemonTemplatesIn(view, namespace)[0]?.metadata.name ?? daemonSetName(view.uid)
  );
}

function templatesIn({ children }: DomainView, namespace: string | undefined): Child[] {
  return children.filter(
    ({ resource, metadata }) => resource.kind === 'ResourceClaimTemplate' && metadata.namespace === namespace,
  );
}

function daemonTemplatesIn(view: DomainView, namespace: string): Child[] {
  return templatesIn(view, namespace).filter(({ metadata }) => metadata.labels?.[TARGET_LABEL] === 'Daemon');
}
