{{- if include "compute-domains.hasPolicies" . }}
{{- $name := printf "%s-nodes" (include "compute-domains.controller" .) }}
---
{{ include "compute-domains.policy.forController" (list . $name "" "nodes" "UPDATE") }}
    {{- range $variable := list "old" "new" }}
    - name: {{ $variable }}Spec
      expression: variables.{{ $variable }}.?spec.orValue({})
    - name: {{ $variable }}OtherTaints
      expression: >-
        variables.{{ $variable }}Spec.?taints.orValue([]).filter(t, t.key != 'compute-domains/nvlink-unhealthy' || t.effect != 'NoSchedule')
    {{- end }}
  validations:
    - reason: Forbidden
      message: the controller may change only the labels and annotations of a Node, and its own NoSchedule taint
      expression: >-
        {{ include "compute-domains.policy.sameExcept" (list "variables.oldSpec" "variables.newSpec" (list "taints")) }} &&
        variables.newOtherTaints == variables.oldOtherTaints &&
        {{ include "compute-domains.policy.metadataSameExcept" (list "labels" "annotations") }}
    - reason: Forbidden
      message: on a Node, the controller may change only the annotations under compute-domains/
      expression: >-
        {{ include "compute-domains.policy.sameForeignKeys" "Annotations" }}
    # The kubelet plugin sets the domain's label, and leaves it behind when the domain is deleted.
    - reason: Forbidden
      message: on a Node, the controller may change only the labels under compute-domains/, and remove resource.nvidia.com/computeDomain
      expression: >-
        variables.newLabels.all(k, k.startsWith('compute-domains/') || (k in variables.oldLabels && variables.oldLabels[k] == variables.newLabels[k])) &&
        variables.oldLabels.all(k, k.startsWith('compute-domains/') || k in variables.newLabels || k == 'resource.nvidia.com/computeDomain')
---
{{ include "compute-domains.policy.binding" (list . $name) }}
{{- end }}
