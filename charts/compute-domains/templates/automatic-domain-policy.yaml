{{- /* With automatic domains the controller may create and delete domains everywhere, so this stays without the other policies. */}}
{{- if or (include "compute-domains.automatic" .) (include "compute-domains.hasPolicies" .) }}
{{- $name := printf "%s-domains" (include "compute-domains.controller" .) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
spec:
  {{- include "compute-domains.policy.onlyController" . | nindent 2 }}
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.nvidia.com]
        apiVersions: ["*"]
        resources: [computedomains]
        operations: [CREATE, UPDATE, DELETE]
  variables:
    {{- range $variable, $object := dict "isAutomatic" "object" "wasAutomatic" "oldObject" }}
    - name: {{ $variable }}
      expression: >-
        {{ $object }} != null &&
        {{ $object }}.metadata.?labels[?'compute-domains/automatic'].orValue('') == {{ $object }}.metadata.name
    {{- end }}
    - name: isHolder
      expression: {{ printf "request.namespace == %s && request.name == 'compute-domain-daemons'" (toJson .Release.Namespace) | quote }}
    - name: wasRackCheck
      expression: {{ printf "request.namespace == %s && oldObject != null && 'compute-domains/rack-check' in oldObject.metadata.?annotations.orValue({})" (toJson .Release.Namespace) | quote }}
  validations:
    - reason: Forbidden
      message: the controller may create and delete only automatic domains and the daemons' holder, and delete rack checks
      expression: request.operation == 'UPDATE' || variables.isHolder || variables.isAutomatic || variables.wasAutomatic || variables.wasRackCheck
    - reason: Forbidden
      message: the controller may not make a domain automatic
      expression: request.operation != 'UPDATE' || variables.wasAutomatic || !variables.isAutomatic
    - reason: Forbidden
      message: the controller may not make a domain a rack check
      expression: >-
        object == null || !('compute-domains/rack-check' in object.metadata.?annotations.orValue({})) ||
        (oldObject != null && 'compute-domains/rack-check' in oldObject.metadata.?annotations.orValue({}))
---
{{ include "compute-domains.policy.binding" (list . $name) }}
{{- end }}
