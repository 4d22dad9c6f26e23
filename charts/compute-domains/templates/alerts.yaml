{{- if .Values.monitoring.alerts.enabled }}
{{- $for := .Values.monitoring.alerts.notReadyFor }}
{{- $here := printf "namespace=%q" .Release.Namespace }}
{{- $anywhere := printf "namespace=~%q" (include "compute-domains.namespaces" . | fromJsonArray | join "|") }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "compute-domains.prefix" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (include "compute-domains.labels" . | fromYaml) .Values.monitoring.labels | toJson }}
spec:
  groups:
    - name: compute-domains
      rules:
        - alert: ComputeDomainsNoLeader
          expr: absent(compute_domains_leader{ {{- $here -}} } == 1)
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: No ComputeDomain controller is leading.
            description: Running jobs carry on, but new domains do not form. Run `kubectl computedomain doctor`.
        # A domain that waits for its workload to be scheduled is not at fault.
        - alert: ComputeDomainsNotReady
          expr: >-
            max by (reason) (compute_domains_domains{ {{- $here }}, status="NotReady", reason!~"NoNodesJoined|WaitingForNodes|Deleting"}) > 0
          for: {{ quote $for }}
          labels:
            severity: warning
          annotations:
            summary: ComputeDomains are not Ready.
            description: {{ "{{ $value }} with reason {{ $labels.reason }}. Run `kubectl computedomain list -A`, then `why`." | quote }}
        - alert: ComputeDomainsStuckDeleting
          expr: max(compute_domains_domains{ {{- $here }}, reason="Deleting"}) > 0
          for: {{ quote $for }}
          labels:
            severity: warning
          annotations:
            summary: ComputeDomains are not finishing their deletion.
            description: Run `kubectl computedomain list -A`, then `why`, to see what is left.
        # 404, 409 and 422 are how guarded writes lose a race, which is routine.
        - alert: ComputeDomainsAPIErrors
          expr: >-
            sum by (code) (rate(compute_domains_api_requests_total{ {{- $anywhere }}, code!~"2..|404|409|410|422"}[5m]))
            / scalar(sum(rate(compute_domains_api_requests_total{ {{- $anywhere -}} }[5m]))) > 0.05
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: Requests to the Kubernetes API keep failing.
            description: {{ "{{ $value | humanizePercentage }} end with code {{ $labels.code }}. Read the logs of the controller and the daemons." | quote }}
        {{- if .Values.monitoring.daemonPodMonitor.enabled }}
        - alert: ComputeDomainsIMEXCrashing
          expr: >-
            sum by (node) (increase(compute_domains_imex_restarts_total{ {{- $anywhere }}, cause="exited"}[15m])) >= 3
          labels:
            severity: warning
          annotations:
            summary: IMEX keeps exiting.
            description: {{ "Each exit on {{ $labels.node }} ends that node's memory exports. Run `kubectl computedomain why` on its domain." | quote }}
        {{- end }}
{{- end }}
