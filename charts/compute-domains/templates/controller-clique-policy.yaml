{{- if include "compute-domains.hasPolicies" . }}
{{- $name := printf "%s-cliques" (include "compute-domains.controller" .) }}
---
{{ include "compute-domains.policy.forController" (list . $name "resource.nvidia.com" "computedomaincliques" "UPDATE") }}
    {{- range list "old" "new" }}
    - name: {{ . }}Entries
      expression: variables.{{ . }}.?daemons.orValue([])
    {{- end }}
  validations:
    - reason: Forbidden
      message: of a clique's metadata, the controller may change only the computeDomainName and members annotations
      expression: >-
        {{ include "compute-domains.policy.metadataSameExcept" (list "annotations") }} &&
        {{ include "compute-domains.policy.sameExcept" (list "variables.oldAnnotations" "variables.newAnnotations" (list "resource.nvidia.com/computeDomainName" "resource.nvidia.com/members")) }}
    # It counts, because comparing each of 1,024 entries with each would pass the cost limit of a policy.
    - reason: Forbidden
      message: the controller may only prune and withdraw the entries of a clique
      expression: >-
        size(variables.newEntries) <= size(variables.oldEntries) &&
        size(variables.newEntries.filter(d, d.?status.orValue('') == 'Ready')) <=
        size(variables.oldEntries.filter(d, d.?status.orValue('') == 'Ready'))
---
{{ include "compute-domains.policy.binding" (list . $name) }}
{{- end }}
