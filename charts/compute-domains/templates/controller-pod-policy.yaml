{{- if and (include "compute-domains.enabled" .) (include "compute-domains.wakesPods" .) }}
{{- $name := printf "%s-pods" (include "compute-domains.controller" .) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
spec:
  {{- include "compute-domains.policy.onlyController" . | nindent 2 }}
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [UPDATE]
  variables:
    - name: old
      expression: dyn(oldObject.metadata)
    - name: new
      expression: dyn(object.metadata)
    - name: oldAnnotations
      expression: variables.old.?annotations.orValue({})
    - name: annotations
      expression: variables.new.?annotations.orValue({})
  validations:
    - reason: Forbidden
      message: the controller may change only the compute-domains/wake annotation of a pod
      expression: >-
        object.spec == oldObject.spec &&
        {{ include "compute-domains.policy.sameExcept" (list "variables.old" "variables.new" (list "annotations" "managedFields")) }} &&
        {{ include "compute-domains.policy.sameExcept" (list "variables.oldAnnotations" "variables.annotations" (list "compute-domains/wake")) }}
---
{{ include "compute-domains.policy.binding" (list . $name) }}
{{- end }}
