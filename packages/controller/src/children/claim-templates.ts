import { domainOfTemplate, originalOf, originOf } from '@compute-domains/api/children';
import { isAutomatic } from '@compute-domains/api/gangs';
import { isTerminating } from '@compute-domains/api/meta';
import { AUTOMATIC_LABEL, DOMAIN_LABEL, ORIGIN_ANNOTATION, TARGET_LABEL } from '@compute-domains/api/names';
import { refTo } from '@compute-domains/kube/client/resource';
import { parseMetadata } from '../cache/projections.ts';
import { claimTemplates } from '../cache/resources.ts';
import { type Child, type DomainView, daemonSetsOf } from '../cache/view.ts';
import type { Step } from '../executor.ts';
import type { ChildKind, ChildSettings, DesiredChild } from './child-kind.ts';
import { mergeMetadata, remove } from './steps.ts';
import { daemonClaimTemplate, workloadClaimTemplate } from './template-manifests.ts';

/** A domain has one template for its workload's channel. An adopted one has another for its own DaemonSet. */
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
    desired(view, domain, { channel }): DesiredChild[] {
      const { namespace } = domain.metadata;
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
            isAutomatic(domain) ? { [AUTOMATIC_LABEL]: domain.metadata.name } : undefined,
          ),
      };
      // A DaemonSet in an additional namespace has its template there, where nothing is created.
      const daemonName = daemonSetsOf(view).find(
        (daemonSet) => daemonSet.metadata.namespace === settings.namespace && !isTerminating(daemonSet),
      )?.claimTemplateName;
      if (isHostManaged || !view.isAdopted || daemonName === undefined) return [workload];

      const daemon: DesiredChild = {
        ref: { resource, namespace: settings.namespace, name: daemonName },
        existing: daemonTemplatesIn(view, settings.namespace).filter(({ metadata }) => metadata.name === daemonName),
        manifest: () => daemonClaimTemplate({ apiVersion, domainUID: view.uid, name: daemonName }),
      };
      return [workload, daemon];
    },
    // An adopted template has no origin yet. Should it outlive its domain, nothing else would tell it from a copy.
    updates(view): Step[] {
      const name = view.domain?.spec?.channel.resourceClaimTemplate.name;
      const steps = templatesIn(view, view.domain?.metadata.namespace)
        .filter((each) => each.metadata.name === name && !isTerminating(each) && originalOf(each) !== view.uid)
        .map((template) => {
          const annotations = { [ORIGIN_ANNOTATION]: originOf(view.uid, template.metadata) };
          return mergeMetadata('note the origin of', refTo(resource, template), template, { annotations });
        });
      const isRetired = !view.isAdopted && daemonSetsOf(view).length === 0;
      const spare = isRetired ? view.children.filter((child) => isDaemonTemplate(child) && !isTerminating(child)) : [];
      return [...steps, ...spare.map((template) => remove(resource, template))];
    },
  };
}

function templatesIn({ children }: DomainView, namespace: string | undefined): Child[] {
  return children.filter(
    ({ resource, metadata }) => resource.kind === 'ResourceClaimTemplate' && metadata.namespace === namespace,
  );
}

function daemonTemplatesIn(view: DomainView, namespace: string): Child[] {
  return templatesIn(view, namespace).filter(isDaemonTemplate);
}

function isDaemonTemplate({ metadata }: Child): boolean {
  return metadata.labels?.[TARGET_LABEL] === 'Daemon';
}
