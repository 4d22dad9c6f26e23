{{/* The prefix of every name. It leaves room for the longest suffix within the 63 characters of a Service's name. */}}
{{- define "compute-domains.prefix" -}}
{{- $name := hasPrefix .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Chart.Name .Release.Name) -}}
{{- $name | replace "." "-" | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "compute-domains.controller" -}}
{{ include "compute-domains.prefix" . }}-controller
{{- end }}

{{- define "compute-domains.daemon" -}}
{{ include "compute-domains.prefix" . }}-daemon
{{- end }}

{{- define "compute-domains.lease" -}}
{{ .Values.controller.leaderElection.existingLease | default (include "compute-domains.controller" .) }}
{{- end }}

{{- define "compute-domains.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{/* Every namespace that may hold daemon pods, as a JSON list. */}}
{{- define "compute-domains.namespaces" -}}
{{ prepend .Values.additionalNamespaces .Release.Namespace | uniq | toJson }}
{{- end }}

{{- define "compute-domains.labels" -}}
app.kubernetes.io/name: compute-domains
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
{{- end }}

{{- define "compute-domains.controllerSelector" -}}
app.kubernetes.io/name: compute-domains
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: controller
{{- end }}

{{/* The controller, not Helm, labels daemon pods, so they carry no release name. */}}
{{- define "compute-domains.daemonSelector" -}}
app.kubernetes.io/name: compute-domains
app.kubernetes.io/component: daemon
{{- end }}
