{{- if include "compute-domains.enabled" . }}
{{- $prefix := include "compute-domains.prefix" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $prefix }}-view
  labels:
    {{- include "compute-domains.labels" . | nindent 4 }}
    {{- if .Values.rbac.aggregateRoles }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    {{- end }}
rules:
  - apiGroups: [resource.nvidia.com]
    resources: [computedomains, computedomains/status, computedomaincliques]
    verbs: [get, list, watch]
  # `why` follows a pod to its claims. Older Kubernetes releases leave them out of the built-in roles.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $prefix }}-edit
  labels:
    {{- include "compute-domains.labels" . | nindent 4 }}
    {{- if .Values.rbac.aggregateRoles }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    {{- end }}
# Neither the status nor a clique: a forged Ready in either releases a workload.
rules:
  - apiGroups: [resource.nvidia.com]
    resources: [computedomains]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
{{- end }}
