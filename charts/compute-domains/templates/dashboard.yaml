{{- if .Values.monitoring.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "compute-domains.prefix" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (include "compute-domains.labels" . | fromYaml) .Values.monitoring.dashboard.labels | toJson }}
data:
  compute-domains.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
