import type { V1Container, V1Pod } from '@kubernetes/client-node';

/** A container's variables and command as a kubelet resolves them: field references, then `$(NAME)`. */
export function resolveContainer(
  pod: V1Pod,
  container: V1Container,
  podIP: string,
): { env: Record<string, string>; expand: (text: string) => string } {
  const fields: Readonly<Record<string, string | undefined>> = {
    'spec.nodeName': pod.spec?.nodeName,
    'status.podIP': podIP,
    'metadata.uid': pod.metadata?.uid,
    'metadata.name': pod.metadata?.name,
    'metadata.namespace': pod.metadata?.namespace,
  };
  const env: Record<string, string> = {};
  const expand = (text: string): string =>
    text.replace(/\$\$|\$\((\w+)\)/g, (match, name: string | undefined) =>
      name === undefined ? '$' : (env[name] ?? match),
    );
  for (const { name, value, valueFrom } of container.env ?? []) {
    env[name] = valueFrom?.fieldRef ? (fields[valueFrom.fieldRef.fieldPath] ?? '') : expand(value ?? '');
  }
  return { env, expand };
}
