{{- if and (include "compute-domains.enabled" .) (include "compute-domains.wakesPods" .) }}
{{- $name := printf "%s-pods" (include "compute-domains.controller" .) }}
---
{{ include "compute-domains.policy.forController" (list . $name "" "pods" "UPDATE") }}
  validations:
    - reason: Forbidden
      message: the controller may change only the compute-domains/wake annotation of a pod
      expression: >-
        object.spec == oldObject.spec &&
        {{ include "compute-domains.policy.metadataSameExcept" (list "annotations") }} &&
        {{ include "compute-domains.policy.sameExcept" (list "variables.oldAnnotations" "variables.newAnnotations" (list "compute-domains/wake")) }}
---
{{ include "compute-domains.policy.binding" (list . $name) }}
{{- end }}

{{- if include "compute-domains.hasPolicies" . }}
{{- $name := printf "%s-pod-deletion" (include "compute-domains.controller" .) }}
{{- $daemonLabels := include "compute-domains.daemonSelector" . | fromYaml | toJson }}
---
{{ include "compute-domains.policy.forController" (list . $name "" "pods" "DELETE") }}
  validations:
    - reason: Forbidden
      message: the controller may delete only daemon pods
      expression: >-
        'resource.nvidia.com/computeDomain' in variables.oldLabels ||
        {{ $daemonLabels }}.all(k,
        variables.oldLabels[?k].orValue('') == {{ $daemonLabels }}[k])
---
{{ include "compute-domains.policy.binding" (list . $name) }}
{{- end }}
