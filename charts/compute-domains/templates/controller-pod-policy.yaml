{{- /* With automatic domains the controller may patch pods everywhere, so this stays without the other policies. */}}
{{- if or (include "compute-domains.automatic" .) (and (include "compute-domains.enabled" .) (include "compute-domains.wakesPods" .)) }}
{{- $name := printf "%s-pods" (include "compute-domains.controller" .) }}
{{- $namesRack := and (include "compute-domains.automatic" . | eq "true") .Values.automaticDomains.rackPlacement }}
---
{{ include "compute-domains.policy.forController" (list . $name "" "pods" "UPDATE") }}
    {{- range $variable := list "old" "new" }}
    - name: {{ $variable }}Gates
      expression: variables.{{ $variable }}.spec.?schedulingGates.orValue([]).map(gate, gate.name)
    - name: {{ $variable }}Selector
      expression: variables.{{ $variable }}.spec.?nodeSelector.orValue({})
    {{- end }}
    # The API server itself lets a gated pod's node selector only gain keys, and of its affinity only that to nodes
    # change: the required part can only narrow.
    - name: isRelease
      expression: >-
        'compute-domains/rack' in variables.oldGates &&
        variables.newGates == variables.oldGates.filter(name, name != 'compute-domains/rack') &&
        {{- if $namesRack }}
        {{ include "compute-domains.policy.sameExcept" (list "variables.oldSelector" "variables.newSelector" (list "nvidia.com/gpu.clique")) }} &&
        {{- end }}
        {{ include "compute-domains.policy.sameExcept" (list "variables.old.spec" "variables.new.spec" ($namesRack | ternary (list "schedulingGates" "nodeSelector" "affinity") (list "schedulingGates"))) }}
  validations:
    - reason: Forbidden
      message: the controller may change only the compute-domains/wake annotation of a pod, or lift its own scheduling gate{{ if $namesRack }} and name a rack{{ end }}
      expression: >-
        (object.spec == oldObject.spec || variables.isRelease) &&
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
