{{/* A map as K=V,K=V, in key order. Helm reads every number as a float, and only toJson spells a large one in full. */}}
{{- define "compute-domains.pairs" -}}
{{- range $key, $value := . }}{{ $key }}={{ kindIs "string" $value | ternary $value (toJson $value) }},{{ end }}
{{- end }}

{{/*
"true", or nothing. Waking takes the right to patch any pod, which is granted only along with the policy that confines it.
Where the hosts run IMEX, no pod waits for a daemon.
*/}}
{{- define "compute-domains.wakesPods" -}}
{{- $podsWait := eq .Values.imex.mode "driverManaged" }}
{{- if and $podsWait .Values.admissionPolicy.enabled .Values.domains.wakePods }}true{{ end }}
{{- end }}

{{/* JSON, or nothing for an empty value. */}}
{{- define "compute-domains.jsonIfAny" -}}
{{- with . }}{{ toJson . }}{{ end }}
{{- end }}

{{/* The controller's variables that come from values, as a JSON object. */}}
{{- define "compute-domains.settings" -}}
{{- $election := .Values.controller.leaderElection }}
{{- $secrets := list }}
{{- range .Values.daemon.imagePullSecrets | default .Values.imagePullSecrets }}{{ $secrets = append $secrets .name }}{{ end }}
{{- $domains := .Values.domains }}
{{- $daemonLabels := mergeOverwrite (dict) (.Values.commonLabels | default dict) (.Values.daemon.podLabels | default dict) }}
{{- dict
  "NAMESPACE" .Release.Namespace
  "ADDITIONAL_NAMESPACES" (without .Values.additionalNamespaces .Release.Namespace | uniq | join ",")
  "IMAGE_NAME" (include "compute-domains.image" .)
  "FEATURE_GATES" (include "compute-domains.pairs" .Values.featureGates)
  "IMEX_MODE" .Values.imex.mode
  "IMEX_CONFIG_OVERRIDES" (include "compute-domains.pairs" .Values.imex.configOverrides)
  "MAX_NODES_PER_IMEX_DOMAIN" (toJson .Values.imex.maxNodesPerClique)
  "DNS_NAME_FORMAT" .Values.imex.dnsNameFormat
  "PROTECT_DOMAINS" (toJson $domains.protect)
  "KEEP_WARM" (toString $domains.keepWarm)
  "MAX_KEEP_WARM" (toString $domains.maxKeepWarm)
  "EARLY_START" (toJson $domains.earlyStart)
  "WAKE_PODS" (include "compute-domains.wakesPods" . | default "false")
  "JOB_RECORDS" (toJson .Values.jobRecords.enabled)
  "JOB_RECORDS_RETENTION" .Values.jobRecords.retention
  "JOB_RECORDS_PER_NAMESPACE" (toJson .Values.jobRecords.maxPerNamespace)
  "HEALTH_CHECK_INTERVAL" (toString .Values.health.interval)
  "SELF_TEST_INTERVAL" (toString .Values.health.selfTestInterval)
  "PREFER_HEALTHY_NODES" (toJson .Values.health.preferHealthyNodes)
  "QUARANTINE" (toJson .Values.health.quarantine.enabled)
  "QUARANTINE_AFTER" .Values.health.quarantine.after
  "QUARANTINE_LIFT_AFTER" .Values.health.quarantine.liftAfter
  "QUARANTINE_MAX_PERCENT" (toJson .Values.health.quarantine.maxPercent)
  "V" (toJson .Values.controller.logVerbosity)
  "LOGGING_FORMAT" .Values.controller.logFormat
  "HTTP_ENDPOINT" (printf ":%d" (int .Values.controller.httpPort))
  "LEADER_ELECTION_ENABLED" (toJson $election.enabled)
  "LEADER_ELECTION_LEASE_LOCK_NAMESPACE" .Release.Namespace
  "LEADER_ELECTION_LEASE_LOCK_NAME" (include "compute-domains.lease" .)
  "LEADER_ELECTION_LEASE_DURATION" $election.leaseDuration
  "LEADER_ELECTION_RENEW_DEADLINE" $election.renewDeadline
  "LEADER_ELECTION_RETRY_PERIOD" $election.retryPeriod
  "LOG_VERBOSITY_CD_DAEMON" (toJson .Values.daemon.logVerbosity)
  "CD_DAEMON_SERVICE_ACCOUNT_NAME" (include "compute-domains.daemon" .)
  "CD_DAEMON_RESOURCES" (include "compute-domains.resources" .Values.daemon.resources)
  "CD_DAEMON_PRIORITY_CLASS_NAME" .Values.daemon.priorityClassName
  "CD_DAEMON_IMAGE_PULL_POLICY" .Values.image.pullPolicy
  "CD_DAEMON_IMAGE_PULL_SECRET_NAMES" (join "," $secrets)
  "CD_DAEMON_HTTP_PORT" (toJson .Values.daemon.httpPort)
  "CD_DAEMON_POD_ANNOTATIONS" (include "compute-domains.jsonIfAny" .Values.daemon.podAnnotations)
  "CD_DAEMON_POD_LABELS" (include "compute-domains.jsonIfAny" $daemonLabels)
  "CD_DAEMON_EXTRA_ENV" (include "compute-domains.jsonIfAny" .Values.daemon.extraEnv)
  "CD_DAEMON_SECURITY_CONTEXT" (include "compute-domains.jsonIfAny" .Values.daemon.securityContext)
  "CD_DAEMON_NODE_SELECTOR" (include "compute-domains.jsonIfAny" .Values.daemon.nodeSelector)
  "CD_DAEMON_AFFINITY" (include "compute-domains.jsonIfAny" .Values.daemon.affinity)
  "CD_DAEMON_TOLERATIONS" (include "compute-domains.jsonIfAny" .Values.daemon.tolerations)
  "CD_DAEMON_MAX_UNAVAILABLE" (toJson .Values.daemon.maxUnavailable)
  "CD_DAEMON_PEER_CHECK_INTERVAL" .Values.daemon.peerCheckInterval
  | merge (include "compute-domains.webhookSettings" . | fromJson)
  | toJson }}
{{- end }}

{{/* Requests and limits as JSON, with every quantity a string. */}}
{{- define "compute-domains.resources" -}}
{{- $resources := dict }}
{{- range $kind, $quantities := . }}
{{- $strings := dict }}
{{- range $name, $value := $quantities }}
{{- $_ := set $strings $name (kindIs "string" $value | ternary $value (toJson $value)) }}
{{- end }}
{{- $_ := set $resources $kind $strings }}
{{- end }}
{{- toJson $resources }}
{{- end }}
