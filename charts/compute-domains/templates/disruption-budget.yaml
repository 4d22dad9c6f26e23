{{- if and (include "compute-domains.enabled" .) .Values.controller.disruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "compute-domains.controller" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ int .Values.controller.disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "compute-domains.controllerSelector" . | nindent 6 }}
{{- end }}
