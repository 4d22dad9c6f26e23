{{- if include "compute-domains.enabled" . }}
{{- $name := include "compute-domains.daemon" . }}
# A daemon follows the labels of its own Node. RBAC cannot say "its own", and no policy applies to a read.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  # After a rollback no hint tells a daemon that the status has dropped its node, so it reads that before it stops IMEX.
  - apiGroups: [resource.nvidia.com]
    resources: [computedomains]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ .Release.Namespace | quote }}
{{- /* The DaemonSet of an adopted domain may run under this account in an additional namespace. */}}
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
# RBAC cannot say "its own"; the admission policies narrow each write to that.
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
  {{- if eq $namespace $.Release.Namespace }}
  # A daemon watches its own pod, and deletes it when only a new one can get the node's new driver or clique.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, delete]
  # Its DaemonSet says which domains have their own.
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [compute-domain-daemon]
    verbs: [get]
  {{- end }}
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
