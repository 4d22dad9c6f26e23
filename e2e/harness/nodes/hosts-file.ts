/** The file also has the pod's own name, such as compute-domain-daemon-x2456. That is no slot, even if it ends in digits. */
const SLOT = /^(\S+)\s+compute-domain-daemon-(?:\w+-)?(\d{4})$/gm;

/** The address of each slot in a daemon's hosts file. */
export function slotAddresses(hostsFile: string): string[] {
  const addresses: string[] = [];
  for (const [, address = '', index] of hostsFile.matchAll(SLOT)) addresses[Number(index)] = address;
  return addresses;
}
