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

{{/*
The daemon pods of every namespace, as a JSON list of peers. Ours have the app's labels from their start, so the network
knows them before they serve a domain. NVIDIA's have only the domain's label, and share cliques with ours in a migration.
*/}}
{{- define "compute-domains.daemonPeers" -}}
{{- $namespaces := include "compute-domains.policy.namespaceSelector" . | fromYaml }}
{{- $ours := dict "matchLabels" (include "compute-domains.daemonSelector" . | fromYaml) }}
{{- $nvidias := dict "matchExpressions" (list (dict "key" "resource.nvidia.com/computeDomain" "operator" "Exists")) }}
{{- list (merge (dict "podSelector" $ours) $namespaces) (merge (dict "podSelector" $nvidias) $namespaces) | toJson }}
{{- end }}

{{/*
The ports that daemons may reach on each other: IMEX's peer port, and no command port. A running IMEX keeps its port when
SERVER_PORT changes, and cutting it off would end its job, so the ranges around the command ports are open too. The peer
ports are also named alone, for the network plugins that ignore endPort.
*/}}
{{- define "compute-domains.peerPorts" -}}
{{- $overrides := .Values.imex.configOverrides }}
{{- $peer := $overrides.SERVER_PORT | default 50000 | int }}
{{- $command := $overrides.IMEX_CMD_PORT | default 50005 | int }}
{{- $closed := without (list (min $command 50005 | int) (max $command 50005 | int) | uniq) $peer }}
{{- range list 50000 $peer | uniq }}
{{- if not (has . $closed) }}
- { protocol: TCP, port: {{ . }} }
{{- end }}
{{- end }}
{{- $first := 1 }}
{{- range append $closed 65536 }}
{{- if lt $first . }}
- { protocol: TCP, port: {{ $first }}, endPort: {{ sub . 1 }} }
{{- end }}
{{- $first = add1 . }}
{{- end }}
{{- end }}

{{- $limitsEgress := .Values.networkPolicy.enabled }}
{{- if and (include "compute-domains.enabled" .) (or .Values.networkPolicy.ingress $limitsEgress) }}
{{- $types := $limitsEgress | ternary "[Ingress, Egress]" "[Ingress]" }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "compute-domains.controller" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "compute-domains.controllerSelector" . | nindent 6 }}
  policyTypes: {{ $types }}
  ingress: {{- include "compute-domains.ingress.metrics" . | nindent 4 }}
    {{- if include "compute-domains.automatic" . }}
    # The API server calls from its own address on some platforms, and through a konnectivity agent's pod on others.
    - ports:
        - { protocol: TCP, port: webhook }
      {{- with .Values.networkPolicy.webhookFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
  {{- if $limitsEgress }}
  egress: {{- include "compute-domains.egress.apiServer" . | nindent 4 }}
  {{- end }}
{{- range $namespace := include "compute-domains.namespaces" . | fromJsonArray }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "compute-domains.daemon" $ }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "compute-domains.labels" $ | nindent 4 }}
spec:
  # None of NVIDIA's pods is selected. No policy can keep a pod from itself, or from its node and so from its probes.
  podSelector:
    matchLabels: {{- include "compute-domains.daemonSelector" $ | nindent 6 }}
  policyTypes: {{ $types }}
  ingress:
    - from: {{ include "compute-domains.daemonPeers" $ }}
      ports: {{- include "compute-domains.peerPorts" $ | trim | nindent 8 }}
    {{- include "compute-domains.ingress.metrics" $ | nindent 4 }}
  {{- if $limitsEgress }}
  egress:
    - to: {{ include "compute-domains.daemonPeers" $ }}
    {{- include "compute-domains.egress.apiServer" $ | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
