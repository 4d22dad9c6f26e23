import { DEFAULT_SCALAR_STYLE_RULES, dump, SCALAR_STYLE, type ScalarLayout, strTag } from 'js-yaml';

const GO_NUMBER = /^[-+]?(0[box][-+]?[\da-f]+|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)$/i;

/** Go reads more strings as numbers than YAML does: it ignores every underscore, and takes `0X1F` as well as `0x1F`. */
function quoteGoNumbers(layout: ScalarLayout): void {
  const { tag, value } = layout.node;
  if (tag === strTag.tagName && GO_NUMBER.test(value.replaceAll('_', ''))) layout.style = SCALAR_STYLE.DOUBLE_QUOTED;
}

/**
 * Go's parsers read YAML 1.1, where a domain named `no` is a boolean unless it is quoted. The library quotes what either
 * 1.1 or 1.2 would misread. Long lines are not folded and repeated values get no anchors, so that grep finds them whole.
 */
export function toYaml(document: object): string {
  const scalarStyleRules = [quoteGoNumbers, ...Object.values(DEFAULT_SCALAR_STYLE_RULES)];
  return dump(document, { lineWidth: -1, noRefs: true, quoteStyle: 'double', scalarStyleRules });
}
