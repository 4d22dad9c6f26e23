{{- /* Takes (list root severity). */}}
{{- define "compute-domains.alertLabels" -}}
{{ mergeOverwrite (dict "severity" (last .)) ((first .).Values.monitoring.alerts.labels | default dict) | toJson }}
{{- end }}

{{- /*
One series for each domain, with the domain's namespace in place of the controller's. Alertmanager routes by that label,
and an AlertmanagerConfig receives only the alerts of its own namespace. Takes an expression.
*/}}
{{- define "compute-domains.alertByDomain" -}}
label_replace(max by (domain_namespace, domain) ({{ . }}), "namespace", "$1", "domain_namespace", "(.*)")
{{- end }}

{{- if and (include "compute-domains.enabled" .) .Values.monitoring.alerts.enabled }}
{{- $for := .Values.monitoring.alerts.notReadyFor }}
{{- $here := printf "namespace=%q" .Release.Namespace }}
{{- $anywhere := printf "namespace=~%q" (include "compute-domains.namespaces" . | fromJsonArray | join "|") }}
{{- $restarts := printf "compute_domains_domain_imex_restarts_total{%s}" $here }}
{{- $domain := "{{ $labels.domain_namespace }}/{{ $labels.domain }}" }}
{{- $why := "Run `kubectl computedomain why {{ $labels.domain }} -n {{ $labels.domain_namespace }}`." }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "compute-domains.prefix" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "compute-domains.labelsWith" (list . .Values.monitoring.labels) }}
spec:
  groups:
    - name: compute-domains
      rules:
        - alert: ComputeDomainsNoLeader
          expr: absent(compute_domains_leader{ {{- $here -}} } == 1)
          for: 5m
          labels: {{ include "compute-domains.alertLabels" (list . "critical") }}
          annotations:
            summary: No ComputeDomain controller is leading.
            description: Running jobs carry on, but new domains do not form. Run `kubectl computedomain doctor`.
        # A domain that waits for its workload to be scheduled is not at fault.
        - alert: ComputeDomainsNotReady
          expr: >-
            max by (reason) (compute_domains_domains{ {{- $here }}, status="NotReady", reason!~"NoNodesJoined|WaitingForNodes|Deleting"}) > 0
          for: {{ quote $for }}
          labels: {{ include "compute-domains.alertLabels" (list . "warning") }}
          annotations:
            summary: ComputeDomains are not Ready.
            description: {{ "{{ $value }} with reason {{ $labels.reason }}. Run `kubectl computedomain list -A`, then `why`." | quote }}
        # A deletion that waits for a job lasts as long as the job, and is not stuck.
        - alert: ComputeDomainsStuckDeleting
          expr: >-
            max(compute_domains_domains{ {{- $here }}, reason="Deleting"})
            - (max(compute_domains_deletions_waiting_for_pods{ {{- $here -}} }) or vector(0)) > 0
          for: {{ quote $for }}
          labels: {{ include "compute-domains.alertLabels" (list . "warning") }}
          annotations:
            summary: ComputeDomains are not finishing their deletion.
            description: Run `kubectl computedomain list -A`, then `why`, to see what holds them.
        # 404, 409 and 422 are how guarded writes lose a race, which is routine.
        - alert: ComputeDomainsAPIErrors
          expr: >-
            sum by (code) (rate(compute_domains_api_requests_total{ {{- $anywhere }}, code!~"2..|404|409|410|422"}[5m]))
            / scalar(sum(rate(compute_domains_api_requests_total{ {{- $anywhere -}} }[5m]))) > 0.05
          for: 15m
          labels: {{ include "compute-domains.alertLabels" (list . "warning") }}
          annotations:
            summary: Requests to the Kubernetes API keep failing.
            description: {{ "{{ $value | humanizePercentage }} end with code {{ $labels.code }}. Read the logs of the controller and the daemons." | quote }}
        # increase() misses a restart that comes before a series' first scrape, so a new series above 0 counts too.
        - alert: ComputeDomainsIMEXRestarted
          expr: >-
            {{ include "compute-domains.alertByDomain" (printf "increase(%[1]s[15m]) > 0 or (%[1]s > 0 unless last_over_time(%[1]s[1h] offset 15m))" $restarts) }}
          labels: {{ include "compute-domains.alertLabels" (list . "warning") }}
          annotations:
            summary: IMEX restarted under a job.
            description: {{ printf "A node of %s lost its memory exports, so the job has probably failed. %s" $domain $why | quote }}
        - alert: ComputeDomainsLinkFaults
          expr: >-
            {{ include "compute-domains.alertByDomain" (printf "compute_domains_domain_link_faults{%s} > 0" $here) }}
          for: 5m
          labels: {{ include "compute-domains.alertLabels" (list . "warning") }}
          annotations:
            summary: IMEX cannot reach some of its peers.
            description: {{ printf "Nodes of %s that report a link fault: {{ $value }}. %s" $domain $why | quote }}
        - alert: ComputeDomainsPodsStuck
          expr: >-
            {{ include "compute-domains.alertByDomain" (printf "compute_domains_domain_stuck_pods{%s} > 0" $here) }}
          for: 5m
          labels: {{ include "compute-domains.alertLabels" (list . "warning") }}
          annotations:
            summary: Pods have a node and cannot start.
            description: {{ printf "Pods of %s that wait for their channel: {{ $value }}. %s" $domain $why | quote }}
        - alert: ComputeDomainsNodeUnhealthy
          expr: max by (node) (compute_domains_node_unhealthy{ {{- $here -}} }) > 0
          for: 5m
          labels: {{ include "compute-domains.alertLabels" (list . "warning") }}
          annotations:
            summary: A node cannot share memory over NVLink.
            description: {{ "The condition NVLinkHealthy of {{ $labels.node }} is False. Run `kubectl computedomain why node/{{ $labels.node }}`." | quote }}
        - alert: ComputeDomainsQuarantinePaused
          expr: max(compute_domains_node_quarantine{ {{- $here }}, state="spared"}) > 0
          for: 5m
          labels: {{ include "compute-domains.alertLabels" (list . "critical") }}
          annotations:
            summary: Too many nodes are unhealthy to quarantine them.
            description: {{ "Unhealthy nodes that are left without the taint: {{ $value }}. Run `kubectl computedomain doctor`, and look for one cause." | quote }}
        {{- if include "compute-domains.automatic" . }}
        # The controller renews its certificate months ahead, and cert-manager by default 30 days ahead.
        - alert: ComputeDomainsWebhookCertificateExpiring
          expr: min(compute_domains_webhook_certificate_expiry_timestamp_seconds{ {{- $here -}} }) - time() < 7 * 86400
          for: 15m
          labels: {{ include "compute-domains.alertLabels" (list . "warning") }}
          annotations:
            summary: The webhook's certificate has less than 7 days left.
            description: Once it has expired, every pod with the label compute-domains/group is refused. Read the logs of the controller, or of cert-manager.
        # A Job retries a refused pod, so one refusal does no harm.
        - alert: ComputeDomainsWebhookRefusing
          expr: sum by (reason) (rate(compute_domains_webhook_refusals_total{ {{- $here -}} }[10m])) > 0
          for: 15m
          labels: {{ include "compute-domains.alertLabels" (list . "warning") }}
          annotations:
            summary: The webhook keeps refusing pods.
            description: {{ "The reason is {{ $labels.reason }}. The controller's log names the pods." | quote }}
        {{- end }}
        {{- if .Values.monitoring.daemonPodMonitor.enabled }}
        - alert: ComputeDomainsIMEXCrashing
          expr: >-
            sum by (node) (increase(compute_domains_imex_restarts_total{ {{- $anywhere }}, cause="exited"}[15m])) >= 3
          labels: {{ include "compute-domains.alertLabels" (list . "warning") }}
          annotations:
            summary: IMEX keeps exiting.
            description: {{ "Each exit on {{ $labels.node }} ends that node's memory exports. Run `kubectl computedomain why` on its domain." | quote }}
        {{- end }}
{{- end }}
