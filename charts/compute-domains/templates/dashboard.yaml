{{- if and (include "compute-domains.enabled" .) .Values.monitoring.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "compute-domains.prefix" . }}-dashboard
  namespace: {{ .Values.monitoring.dashboard.namespace | default .Release.Namespace | quote }}
  labels: {{ include "compute-domains.labelsWith" (list . .Values.monitoring.dashboard.labels) }}
  {{- with .Values.monitoring.dashboard.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
data:
  compute-domains.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
