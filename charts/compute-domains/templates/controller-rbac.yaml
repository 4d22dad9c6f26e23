{{- if include "compute-domains.enabled" . }}
{{- $name := include "compute-domains.controller" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
# RBAC cannot say "its own". The policies in controller-*-policy.yaml narrow each write to that.
rules:
  - apiGroups: [resource.nvidia.com]
    resources: [computedomains]
    verbs: [get, list, watch, patch]
  - apiGroups: [resource.nvidia.com]
    resources: [computedomains/status]
    verbs: [patch]
  # A domain's workload template lives in the domain's namespace, which can be any.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaimtemplates]
    verbs: [get, list, watch, create, patch, delete]
  # A claim tells which node a domain's workload is on.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, list, watch]
  # The webhook learns from the classes which of a pod's requests are for GPUs.
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [list]
  {{- if include "compute-domains.wakesPods" . }}
  # An admission policy confines the patch to one annotation. A new leader lists the pods that still wait.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch]
  {{- end }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # For the condition NVLinkHealthy, which it must also be able to remove once the checks are turned off.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # The installed schema decides how the status is written.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [computedomains.resource.nvidia.com]
    verbs: [get, list, watch]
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
{{- range $namespace := include "compute-domains.namespaces" . | fromJsonArray }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "compute-domains.labels" $ | nindent 4 }}
rules:
  - apiGroups: [resource.nvidia.com]
    resources: [computedomaincliques]
    verbs: [get, list, watch, patch, delete]
  # It deletes idle daemon pods in an upgrade, those of a DaemonSet that it retires, and those that a dead domain has left without an owner.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, delete]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get, list, watch, patch, delete]
  # Only an event says why a DaemonSet's pods are refused.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  {{- if eq $namespace $.Release.Namespace }}
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [create]
  # An admission policy confines these to the daemons' holder domain, and to deleting rack checks.
  - apiGroups: [resource.nvidia.com]
    resources: [computedomains]
    verbs: [create, delete]
  # The account owns the DaemonSet and the holder, so that they go with the chart.
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [{{ include "compute-domains.daemon" $ }}]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: {{ include "compute-domains.leases" $ }}
    verbs: [get, update]
  # RBAC cannot name an object that does not exist yet, so an admission policy does.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  {{- if and $.Values.controller.hostNetwork (include "compute-domains.onOpenShift" $) }}
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [hostnetwork-v2]
    verbs: [use]
  {{- end }}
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
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
