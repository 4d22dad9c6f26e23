{{- /* It goes wherever webhook-rbac.yaml grants the rights to create and delete domains. */}}
{{- if include "compute-domains.automatic" . }}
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
  validations:
    - reason: Forbidden
      message: the controller may create and delete only automatic domains
      expression: request.operation == 'UPDATE' || variables.isAutomatic || variables.wasAutomatic
    - reason: Forbidden
      message: the controller may not make a domain automatic
      expression: request.operation != 'UPDATE' || variables.wasAutomatic || !variables.isAutomatic
---
{{ include "compute-domains.policy.binding" (list . $name) }}
{{- end }}
