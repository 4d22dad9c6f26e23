{{- if include "compute-domains.hasPolicies" . }}
{{- $name := printf "%s-node-status" (include "compute-domains.controller" .) }}
---
{{ include "compute-domains.policy.forController" (list . $name "" "nodes/status" "UPDATE") }}
    {{- range $variable := list "old" "new" }}
    - name: {{ $variable }}Status
      expression: variables.{{ $variable }}.?status.orValue({})
    {{- end }}
  validations:
    # A write to a Node's status can change its labels and annotations too.
    - reason: Forbidden
      message: in the status of a Node, the controller may change only the condition NVLinkHealthy
      expression: >-
        {{ include "compute-domains.policy.metadataSameExcept" (list) }} &&
        {{ include "compute-domains.policy.sameExcept" (list "variables.oldStatus" "variables.newStatus" (list "conditions")) }} &&
        variables.newStatus.?conditions.orValue([]).filter(c, c.type != 'NVLinkHealthy') ==
        variables.oldStatus.?conditions.orValue([]).filter(c, c.type != 'NVLinkHealthy')
---
{{ include "compute-domains.policy.binding" (list . $name) }}
{{- end }}
