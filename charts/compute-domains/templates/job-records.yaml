{{- if and (include "compute-domains.enabled" .) .Values.jobRecords.enabled }}
{{- $name := printf "%s-records" (include "compute-domains.controller" .) }}
{{- /* Helm skips the folder crds beside NVIDIA's CRDs, and never upgrades it, so this CRD is a template. */}}
{{- $crd := .Files.Get "files/jobrecords.yaml" | fromYaml }}
{{- $_ := set $crd.metadata "labels" (include "compute-domains.labels" . | fromYaml) }}
{{ toYaml $crd }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
rules:
  # No other role of the chart may write a record, so every one is the controller's own.
  - apiGroups: [compute-domains.resource.nvidia.com]
    resources: [jobrecords]
    verbs: [get, list, create, update, delete]
  # In a hand-written domain, only a pod and its owners say which job it belongs to.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs]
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
    name: {{ include "compute-domains.controller" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
