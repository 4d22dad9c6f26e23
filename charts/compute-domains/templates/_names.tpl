{{/* "true", or nothing. Every template asks, so that `enabled: false` works without a condition in a parent chart too. */}}
{{- define "compute-domains.enabled" -}}
{{- include "compute-domains.requireDefaults" . }}
{{- if .Values.enabled }}true{{ end }}
{{- end }}

{{/* The prefix of every name. It leaves room for the longest suffix within the 63 characters of a Service's name. */}}
{{- define "compute-domains.prefix" -}}
{{- $chart := .Values.nameOverride | default .Chart.Name | lower -}}
{{- $name := hasPrefix $chart .Release.Name | ternary .Release.Name (printf "%s-%s" $chart .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | replace "." "-" | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "compute-domains.controller" -}}
{{ include "compute-domains.prefix" . }}-controller
{{- end }}

{{- define "compute-domains.daemon" -}}
{{ include "compute-domains.prefix" . }}-daemon
{{- end }}

{{- define "compute-domains.priorityClass" -}}
compute-domains-non-preempting
{{- end }}

{{- define "compute-domains.lease" -}}
{{ .Values.controller.leaderElection.existingLease | default (include "compute-domains.controller" .) }}
{{- end }}

{{/* The Leases that the controller may hold, as a JSON list. During a change to another, old pods still use the chart's. */}}
{{- define "compute-domains.leases" -}}
{{ list (include "compute-domains.controller" .) (include "compute-domains.lease" .) | uniq | toJson }}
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

{{- define "compute-domains.releaseSelector" -}}
app.kubernetes.io/name: {{ .Values.nameOverride | default "compute-domains" | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "compute-domains.ownLabels" -}}
{{ include "compute-domains.releaseSelector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
{{- end }}

{{- define "compute-domains.labels" -}}
{{ include "compute-domains.ownLabels" . }}
{{- range $key, $value := .Values.commonLabels }}
{{ quote $key }}: {{ quote $value }}
{{- end }}
{{- end }}

{{/* An object's labels as JSON: the common ones, then the given ones, then the chart's own. Takes (list root map...). */}}
{{- define "compute-domains.labelsWith" -}}
{{- $root := first . }}
{{- $labels := dict }}
{{- range concat (list $root.Values.commonLabels) (rest .) (list (include "compute-domains.ownLabels" $root | fromYaml)) }}
{{- range $key, $value := . }}{{ $_ := set $labels $key $value }}{{ end }}
{{- end }}
{{- toJson $labels }}
{{- end }}

{{- define "compute-domains.controllerSelector" -}}
{{ include "compute-domains.releaseSelector" . }}
app.kubernetes.io/component: controller
{{- end }}

{{/* The controller, not Helm, labels daemon pods, so they carry no release name. */}}
{{- define "compute-domains.daemonSelector" -}}
app.kubernetes.io/name: compute-domains
app.kubernetes.io/component: daemon
{{- end }}

{{/* "true", or nothing. `helm template` knows only when it is given --api-versions security.openshift.io/v1. */}}
{{- define "compute-domains.onOpenShift" -}}
{{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}true{{ end }}
{{- end }}
