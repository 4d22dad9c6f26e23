{{- if include "compute-domains.enabled" . }}
{{- $name := include "compute-domains.daemon" . }}
{{- /* An adopted DaemonSet stays in its namespace when it is updated, so the account must exist there too. */}}
{{- range $namespace := include "compute-domains.namespaces" . | fromJsonArray }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "compute-domains.labels" $ | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "compute-domains.labels" $ | nindent 4 }}
# RBAC cannot say "its own"; the admission policies narrow both writes to that.
rules:
  - apiGroups: [resource.nvidia.com]
    resources: [computedomaincliques]
    verbs: [get, list, watch, create, update, patch]
  {{- if include "compute-domains.daemonHasDelete" $ }}
  # OpenShift lets only those who may delete an object add an owner to it. An admission policy refuses the deletion itself.
  - apiGroups: [resource.nvidia.com]
    resources: [computedomaincliques]
    verbs: [delete]
  {{- end }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  {{- if include "compute-domains.onOpenShift" $ }}
  # The daemon writes /etc/hosts, which takes uid 0.
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [anyuid]
    verbs: [use]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "compute-domains.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ $namespace | quote }}
{{- end }}
{{- end }}
