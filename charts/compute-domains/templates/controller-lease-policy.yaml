{{- if include "compute-domains.hasPolicies" . }}
{{- $name := printf "%s-leases" (include "compute-domains.controller" .) }}
---
{{ include "compute-domains.policy.forController" (list . $name "coordination.k8s.io" "leases" "CREATE") }}
  validations:
    - reason: Forbidden
      message: the controller may create only its own Lease
      expression: >-
        object.metadata.name in {{ include "compute-domains.leases" . }}
---
{{ include "compute-domains.policy.binding" (list . $name) }}
{{- end }}
