{{- define "compute-domains.egress.apiServer" -}}
# The API server is no pod, so only its ports can name it. Some platforms give pods its address as a DNS name.
- ports:
    {{- range .Values.networkPolicy.apiServerPorts }}
    - { protocol: TCP, port: {{ int . }} }
    {{- end }}
    - { protocol: UDP, port: 53 }
    - { protocol: TCP, port: 53 }
    {{- if include "compute-domains.onOpenShift" . }}
    # OpenShift's DNS pods listen here, and a policy sees the port after the Service has translated it.
    - { protocol: UDP, port: 5353 }
    - { protocol: TCP, port: 5353 }
    {{- end }}
{{- end }}

{{- define "compute-domains.ingress.metrics" -}}
- ports:
    - { protocol: TCP, port: http }
  {{- with .Values.networkPolicy.metricsFrom }}
  from: {{ toJson . }}
  {{- end }}
{{- end }}

{{- if and (include "compute-domains.enabled" .) .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "compute-domains.controller" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "compute-domains.controllerSelector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress: {{- include "compute-domains.ingress.metrics" . | nindent 4 }}
    {{- if include "compute-domains.automatic" . }}
    - ports:
        - { protocol: TCP, port: webhook }
      {{- with .Values.networkPolicy.webhookFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
  egress: {{- include "compute-domains.egress.apiServer" . | nindent 4 }}
{{- /* NVIDIA's daemons carry this label too, so a mixed clique stays connected. */}}
{{- $peers := `[{ podSelector: { matchExpressions: [{ key: resource.nvidia.com/computeDomain, operator: Exists }] } }]` }}
{{- range $namespace := include "compute-domains.namespaces" . | fromJsonArray }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "compute-domains.daemon" $ }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "compute-domains.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "compute-domains.daemonSelector" $ | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    # Any port, since the IMEX config chooses them.
    - from: {{ $peers }}
    {{- include "compute-domains.ingress.metrics" $ | nindent 4 }}
  egress:
    - to: {{ $peers }}
    {{- include "compute-domains.egress.apiServer" $ | nindent 4 }}
{{- end }}
{{- end }}
