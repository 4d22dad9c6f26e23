{{- if include "compute-domains.automatic" . }}
{{- $name := include "compute-domains.webhook" . }}
{{- $certManager := include "compute-domains.certManager" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
rules:
  # An admission policy confines these to automatic domains.
  - apiGroups: [resource.nvidia.com]
    resources: [computedomains]
    verbs: [create, delete]
  # An admission policy confines the patch to lifting the controller's own scheduling gate. Pods may still have that gate
  # after rackPlacement has been turned off.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch]
  # These stand between a pod and its JobSet, LeaderWorkerSet, MPIJob or Deployment.
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  # Some jobs end by deleting their workers, so only the job says that it has succeeded.
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [get]
  - apiGroups: [kubeflow.org]
    resources: [mpijobs, pytorchjobs]
    verbs: [get]
  {{- if .Values.automaticDomains.rackPlacement }}
  # These say which nodes have a channel and GPUs to give.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch]
  # A volume may be reachable only from some nodes.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
  # Like the workloads above, these say how many pods need a rack.
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs, paddlejobs, tfjobs, xgboostjobs]
    verbs: [get]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [get]
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [get]
  {{- end }}
  {{- if not $certManager }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, list, watch, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "compute-domains.webhookSecret" . }}]
    verbs: [get, list, watch{{ if not $certManager }}, patch{{ end }}]
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "compute-domains.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "compute-domains.controller" $ }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
