{{- if include "compute-domains.hasPolicies" . }}
{{- $name := printf "%s-events" (include "compute-domains.controller" .) }}
---
{{ include "compute-domains.policy.forController" (list . $name "" "events" "CREATE") }}
  validations:
    - reason: Forbidden
      message: the controller may record events only in its own name
      expression: >-
        variables.new.?source.?component.orValue('') == 'compute-domains-controller' &&
        variables.new.?reportingComponent.orValue('') == 'compute-domains-controller'
---
{{ include "compute-domains.policy.binding" (list . $name) }}
{{- end }}
