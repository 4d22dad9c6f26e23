{{- if and (include "compute-domains.enabled" .) .Values.admissionPolicy.enabled }}
{{- $name := printf "%s-pods" (include "compute-domains.daemon" .) }}
{{- $labels := list "resource.nvidia.com/computeDomain.cliqueID" }}
{{- $annotations := list "compute-domains/restarts" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
spec:
  {{- include "compute-domains.policy.onlyDaemon" . | nindent 2 }}
  matchConstraints:
    {{- include "compute-domains.policy.namespaceSelector" . | nindent 4 }}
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
    - name: oldLabels
      expression: variables.old.?labels.orValue({})
    - name: labels
      expression: variables.new.?labels.orValue({})
    - name: oldAnnotations
      expression: variables.old.?annotations.orValue({})
    - name: annotations
      expression: variables.new.?annotations.orValue({})
  validations:
    - reason: Forbidden
      message: a daemon may change only its own pod
      expression: >-
        variables.old.uid == {{ include "compute-domains.policy.claim" "pod-uid" }}
    - reason: Forbidden
      message: a daemon may change only the clique label and the restarts annotation of its pod
      expression: >-
        object.spec == oldObject.spec &&
        {{ include "compute-domains.policy.sameExcept" (list "variables.old" "variables.new" (list "labels" "annotations" "managedFields")) }} &&
        {{ include "compute-domains.policy.sameExcept" (list "variables.oldLabels" "variables.labels" $labels) }} &&
        {{ include "compute-domains.policy.sameExcept" (list "variables.oldAnnotations" "variables.annotations" $annotations) }}
---
{{ include "compute-domains.policy.binding" (list . $name) }}
{{- end }}
