{{- if and (include "compute-domains.enabled" .) (include "compute-domains.wakesPods" .) }}
{{- $account := include "compute-domains.controller" . }}
{{- $name := printf "%s-pods" $account }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConditions:
    - name: is-controller
      expression: {{ printf "request.userInfo.username == 'system:serviceaccount:%s:%s'" .Release.Namespace $account | quote }}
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
