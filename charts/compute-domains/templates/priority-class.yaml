{{- $inUse := list .Values.controller.priorityClassName .Values.daemon.priorityClassName }}
{{- if and (include "compute-domains.enabled" .) (has "compute-domains-controller" $inUse) }}
# GKE admits the two system classes only within a quota, which Google's guide sizes for a single controller pod. This
# class needs none, and has the highest value that Kubernetes allows, so that no job can preempt the controller.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: compute-domains-controller
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
value: 1000000000
description: For the ComputeDomain controller, without which no domain forms.
{{- end }}
