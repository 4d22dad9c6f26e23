{{- if include "compute-domains.enabled" . }}
{{- $name := printf "%s-operator" (include "compute-domains.prefix" .) }}
{{- $subjects := .Values.rbac.operators }}
# All that the kubectl plugin reads for `racks`, `doctor`, `bundle` and a `why` that can name other tenants' domains.
# It shows the pods of every namespace, so no built-in role includes it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
rules:
  - apiGroups: [resource.nvidia.com]
    resources: [computedomains, computedomaincliques]
    verbs: [get, list, watch]
  - apiGroups: [compute-domains.resource.nvidia.com]
    resources: [jobrecords]
    verbs: [get, list]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceclaimtemplates, resourceslices]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events, namespaces, nodes, pods]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch]
  # `why` takes a job's size and conditions from its owner.
  - apiGroups: [batch.volcano.sh, jobset.x-k8s.io, kubeflow.org, leaderworkerset.x-k8s.io, ray.io, trainer.kubeflow.org]
    resources:
      [jaxjobs, jobs, jobsets, leaderworkersets, mpijobs, paddlejobs, pytorchjobs, rayclusters, rayjobs, tfjobs, trainjobs, xgboostjobs]
    verbs: [get, list, watch]
  # And from its queue, why it has not been admitted.
  - apiGroups: [kueue.x-k8s.io, scheduling.volcano.sh]
    resources: [podgroups, workloads]
    verbs: [get, list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    verbs: [list]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [computedomains.resource.nvidia.com, computedomaincliques.resource.nvidia.com]
    verbs: [get]
{{- with $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "compute-domains.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects: {{ toJson . }}
{{- end }}
{{- range $namespace := include "compute-domains.namespaces" . | fromJsonArray }}
---
# The logs of the controller, the daemons and NVIDIA's plugin, and not those of any tenant.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "compute-domains.labels" $ | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  {{- if eq $namespace $.Release.Namespace }}
  # `check` forms a temporary domain here.
  - apiGroups: [resource.nvidia.com]
    resources: [computedomains]
    verbs: [create, delete]
  {{- end }}
{{- with $subjects }}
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
subjects: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}
