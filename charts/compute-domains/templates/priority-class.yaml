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
