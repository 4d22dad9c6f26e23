{{- if and (include "compute-domains.enabled" .) .Values.admissionPolicy.enabled }}
{{- $name := printf "%s-pods" (include "compute-domains.daemon" .) }}
{{- $labels := list "resource.nvidia.com/computeDomain" "resource.nvidia.com/computeDomain.cliqueID" }}
{{- $annotations := list "compute-domains/assignment" "compute-domains/health" "compute-domains/restarts" }}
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
        operations: [UPDATE, DELETE]
  variables:
    - name: old
      expression: dyn(oldObject.metadata)
    - name: new
      expression: "object == null ? variables.old : dyn(object.metadata)"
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
      message: on its pod, a daemon may change only the labels and annotations that say what it serves
      expression: >-
        (object == null || object.spec == oldObject.spec) &&
        {{ include "compute-domains.policy.sameExcept" (list "variables.old" "variables.new" (list "labels" "annotations" "ownerReferences" "managedFields")) }} &&
        {{ include "compute-domains.policy.sameExcept" (list "variables.oldLabels" "variables.labels" $labels) }} &&
        {{ include "compute-domains.policy.sameExcept" (list "variables.oldAnnotations" "variables.annotations" $annotations) }}
    - reason: Forbidden
      message: a daemon may add no owner to its pod but its own Node
      expression: >-
        variables.new.?ownerReferences.orValue([]).filter(o, o.kind != 'Node') ==
        variables.old.?ownerReferences.orValue([]).filter(o, o.kind != 'Node') &&
        variables.new.?ownerReferences.orValue([]).all(o, o.kind != 'Node' || (o.apiVersion == 'v1' && o.name == oldObject.spec.nodeName))
---
{{ include "compute-domains.policy.binding" (list . $name) }}
{{- end }}
