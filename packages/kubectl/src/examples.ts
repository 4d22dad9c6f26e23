/** The examples in the help. The first of each command also stands in the overview. */

type Example = readonly [purpose: string, words: string];

export const EXAMPLES: Readonly<Record<string, readonly Example[]>> = {
  why: [
    ['Find out why a job has not started', 'why job/train'],
    ['Start from one of its pods, in another namespace', 'why pod/train-0 -n vision'],
    ['See what keeps a node from serving a domain', 'why node/gpu-17'],
    ['See what a tenant would be told about a domain', 'why train --as=alice'],
  ],
  list: [
    ['List the domains of every namespace', 'list -A'],
    ['Follow the domains of one team', 'list -l team=vision -w'],
    ['Print only the names, for a script', 'list -o name'],
  ],
  status: [
    ['Watch a domain form', 'status train -w'],
    ['Draw the domain of a job', 'status job/train'],
    ['List every node with its address and its daemon pod', 'status train -o wide'],
  ],
  racks: [
    ['See where a job would fit', 'racks'],
    ['List the nodes of the rack that a node is in', 'racks gpu-17'],
    ['Count only the nodes of one pool', 'racks -l pool=training -o json'],
  ],
  wait: [
    ['Wait until all the pods of a job run', 'wait job/train'],
    ['Wait up to ten minutes for 18 ready nodes', 'wait train --nodes=18 --timeout=10m'],
  ],
  bundle: [
    ['Collect what a bug report needs', 'bundle train'],
    ['Name the archive, and take the logs of more nodes', 'bundle train --file=train.tar.gz --log-nodes=100'],
  ],
  doctor: [['Check the installation on another cluster', 'doctor --context=staging']],
  version: [['Print the versions for a bug report', 'version']],
};

const OVERVIEW_COMMANDS = ['why', 'list', 'status', 'racks'];

function draw(examples: readonly Example[]): string {
  return `\nExamples:\n${examples.map(([purpose, words]) => `  # ${purpose}\n  kubectl computedomain ${words}`).join('\n\n')}`;
}

export function examplesOf(command: string): string {
  return draw(EXAMPLES[command] ?? []);
}

export function overview(): string {
  const examples = draw(OVERVIEW_COMMANDS.flatMap((command) => EXAMPLES[command]?.slice(0, 1) ?? []));
  return `${examples}\n\nShell completion: link this program as kubectl_complete-computedomain on PATH.\nExit codes: 0 done, or Ready; 1 not Ready, or a failed check; 2 no answer.`;
}
