{{- $name := include "compute-domains.priorityClass" . }}
{{- if and (include "compute-domains.enabled" .) (has $name (list .Values.controller.priorityClassName .Values.daemon.priorityClassName)) }}
# It has the highest value that Kubernetes allows, so no job can preempt its pods. The two system classes are higher, but
# their pods always preempt others, and GKE admits them only within a quota.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ $name }}
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
value: 1000000000
preemptionPolicy: Never
description: For the ComputeDomain controller, which outranks every job and preempts none.
{{- end }}
{{- /* The DaemonSet of an adopted domain is never changed, and could make no more pods without the class that 0.1.0 gave it. */}}
{{- $isNamed := false }}
{{- if and (include "compute-domains.enabled" .) .Release.IsUpgrade }}
{{- range (lookup "apps/v1" "DaemonSet" .Release.Namespace "").items }}
{{- $isAdopted := dig "metadata" "labels" "resource.nvidia.com/computeDomain" "" . }}
{{- $isNamed = or $isNamed (and $isAdopted (eq (.spec.template.spec.priorityClassName | default "") "compute-domains-controller")) }}
{{- end }}
{{- end }}
{{- if $isNamed }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: compute-domains-controller
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
value: 1000000000
description: For the daemons of domains that release 0.1.0 set up. The first upgrade after their end removes it.
{{- end }}
