export interface ConditionClaim {
  readonly type: string;
  readonly status: 'True' | 'False' | 'Unknown';
  readonly reason: string;
  readonly message: string;
  readonly observedGeneration?: number | undefined;
}

export interface StampedCondition extends ConditionClaim {
  readonly lastTransitionTime: string;
}

/** `lastTransitionTime` moves only when a condition's status does. */
export function stampConditions(
  claims: readonly ConditionClaim[],
  current: readonly StampedCondition[],
  now: string,
): StampedCondition[] {
  return claims.map((claim) => {
    const standing = current.find(({ type, status }) => type === claim.type && status === claim.status);
    return { ...claim, lastTransitionTime: standing?.lastTransitionTime ?? now };
  });
}

/** In any order, since the server merges the list by type. */
export function sameConditions(a: readonly ConditionClaim[], b: readonly ConditionClaim[]): boolean {
  const fields = ['type', 'status', 'reason', 'message', 'observedGeneration'] as const;
  return a.length === b.length && a.every((x) => b.some((y) => fields.every((field) => x[field] === y[field])));
}
