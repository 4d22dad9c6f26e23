{{- if include "compute-domains.enabled" . }}
{{- $monitoring := .Values.monitoring }}
{{- $labels := include "compute-domains.labelsWith" (list . $monitoring.labels) }}
{{- if $monitoring.serviceMonitor.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "compute-domains.controller" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "compute-domains.labels" . | nindent 4 }}
    app.kubernetes.io/component: controller
spec:
  clusterIP: None
  selector: {{- include "compute-domains.controllerSelector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ int .Values.controller.httpPort }}
      targetPort: http
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "compute-domains.controller" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ $labels }}
spec:
  selector:
    matchLabels: {{- include "compute-domains.controllerSelector" . | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ $monitoring.serviceMonitor.interval | quote }}
{{- end }}
{{- if $monitoring.daemonPodMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "compute-domains.daemon" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ $labels }}
spec:
  namespaceSelector:
    matchNames: {{ include "compute-domains.namespaces" . }}
  selector:
    matchLabels: {{- include "compute-domains.daemonSelector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      interval: {{ $monitoring.daemonPodMonitor.interval | quote }}
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
{{- end }}
{{- end }}
