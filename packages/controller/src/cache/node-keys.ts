/** The keys of the reconcilers that work node by node. The prefix tells them from the UIDs of domains. */
const PREFIX = 'Node:';

export function nodeKey(nodeName: string): string {
  return PREFIX + nodeName;
}

export function nodeNameOf(key: string): string | undefined {
  return key.startsWith(PREFIX) ? key.slice(PREFIX.length) : undefined;
}
