{{/* "true", or nothing. */}}
{{- define "compute-domains.automatic" -}}
{{- if and (include "compute-domains.enabled" .) .Values.automaticDomains.enabled }}true{{ end }}
{{- end }}

{{/* "true", or nothing. */}}
{{- define "compute-domains.certManager" -}}
{{- if .Values.automaticDomains.certManager.enabled }}true{{ end }}
{{- end }}

{{- define "compute-domains.webhook" -}}
{{ include "compute-domains.prefix" . }}-webhook
{{- end }}

{{/* cert-manager's Secret has a name of its own, because Helm refuses to take over an object that it has not made. */}}
{{- define "compute-domains.webhookSecret" -}}
{{ include "compute-domains.webhook" . }}{{ if include "compute-domains.certManager" . }}-tls{{ end }}
{{- end }}

{{/* The controller's variables for automatic domains, as a JSON object. */}}
{{- define "compute-domains.webhookSettings" -}}
{{- if include "compute-domains.automatic" . }}
{{- dict
  "AUTOMATIC_DOMAINS" "true"
  "RACK_PLACEMENT" (toJson .Values.automaticDomains.rackPlacement)
  "WEBHOOK_ENDPOINT" (printf ":%d" (int .Values.automaticDomains.port))
  "WEBHOOK_NAME" (include "compute-domains.webhook" .)
  "WEBHOOK_EXTERNAL_SECRET" (include "compute-domains.certManager" . | empty | ternary "" (include "compute-domains.webhookSecret" .))
  | toJson }}
{{- else }}{}{{ end }}
{{- end }}
