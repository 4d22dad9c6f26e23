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
  - apiGroups: [compute-domains.resource.nvidia.com]
    resources: [jobrecords]
    verbs: [get, list, watch]
  # `why` follows a pod to its claims. Older Kubernetes releases leave them out of the built-in roles.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates]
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
