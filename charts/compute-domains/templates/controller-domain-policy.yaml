{{- if include "compute-domains.hasPolicies" . }}
{{- $name := printf "%s-domain-fields" (include "compute-domains.controller" .) }}
---
{{ include "compute-domains.policy.forController" (list . $name "resource.nvidia.com" "computedomains" "UPDATE") }}
  validations:
    - reason: Forbidden
      message: on a ComputeDomain, the controller may change only its own finalizer, and the labels and annotations under compute-domains/
      expression: >-
        variables.new.?spec.orValue({}) == variables.old.?spec.orValue({}) &&
        {{ include "compute-domains.policy.metadataSameExcept" (list "labels" "annotations" "finalizers") }} &&
        {{ include "compute-domains.policy.sameForeignKeys" "Labels" }} &&
        {{ include "compute-domains.policy.sameForeignKeys" "Annotations" }} &&
        {{ include "compute-domains.policy.sameForeignFinalizers" . }}
---
{{ include "compute-domains.policy.binding" (list . $name) }}
{{- end }}
