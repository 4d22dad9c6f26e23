{{- /* It goes wherever daemon-rbac.yaml grants the verb, so on OpenShift even without the other policies. */}}
{{- if and (include "compute-domains.enabled" .) (include "compute-domains.daemonHasDelete" .) }}
{{- $name := printf "%s-deletion" (include "compute-domains.daemon" .) }}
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
      - apiGroups: [resource.nvidia.com]
        apiVersions: ["*"]
        resources: [computedomaincliques]
        operations: [DELETE]
  validations:
    - reason: Forbidden
      message: a daemon cannot delete a clique
      expression: "false"
---
{{ include "compute-domains.policy.binding" (list . $name) }}
{{- end }}
