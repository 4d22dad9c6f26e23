{{- /* The rules that values.schema.json cannot state, or cannot explain. This file renders nothing. */}}
{{- $election := .Values.controller.leaderElection }}

{{- if not .Values.image.repository }}
{{- fail "image.repository is required: build the image with `make image`, push it, and set this to its name" }}
{{- end }}

{{- if and (not $election.enabled) (gt (int .Values.controller.replicas) 1) }}
{{- fail "controller.replicas above 1 needs controller.leaderElection.enabled, or the replicas would compete" }}
{{- end }}

{{- $ms := dict }}
{{- range $key := list "leaseDuration" "renewDeadline" "retryPeriod" }}
{{- $_ := set $ms $key (toDate "2006-01-02Z07" "1970-01-01Z" | mustDateModify (get $election $key)).UnixMilli }}
{{- end }}
{{- if le $ms.leaseDuration $ms.renewDeadline }}
{{- fail "controller.leaderElection.leaseDuration must be longer than controller.leaderElection.renewDeadline" }}
{{- end }}
{{- if le $ms.renewDeadline $ms.retryPeriod }}
{{- fail "controller.leaderElection.renewDeadline must be longer than controller.leaderElection.retryPeriod" }}
{{- end }}
{{- if le $ms.retryPeriod 0 }}
{{- fail "controller.leaderElection.retryPeriod must be above 0" }}
{{- end }}

{{- if and (eq .Values.imex.mode "hostManaged") (not .Values.featureGates.HostManagedIMEXDaemon) }}
{{- fail "imex.mode=hostManaged needs featureGates.HostManagedIMEXDaemon=true, here and in NVIDIA's chart" }}
{{- end }}

{{- if not (dig "IMEXDaemonsWithDNSNames" true .Values.featureGates) }}
{{- fail "featureGates.IMEXDaemonsWithDNSNames=false is not supported: use DNS names, which need driver 570.158.01 or newer" }}
{{- end }}

{{- range $key, $_ := .Values.imex.configOverrides }}
{{- if has (upper $key) (list "IMEX_CMD_BIND_INTERFACE_IP" "IMEX_NODE_CONFIG_FILE") }}
{{- fail (printf "imex.configOverrides.%s is set by the daemon and cannot be overridden" $key) }}
{{- end }}
{{- end }}

{{- $settings := include "compute-domains.settings" . | fromJson }}
{{- range .Values.controller.extraEnv }}
{{- if or (hasKey $settings .name) (eq .name "POD_NAME") }}
{{- fail (printf "controller.extraEnv cannot hold %s: the chart sets it from its values" .name) }}
{{- end }}
{{- end }}

{{- range $key, $_ := include "compute-domains.labels" . | fromYaml | merge (include "compute-domains.controllerSelector" . | fromYaml) }}
{{- if hasKey $.Values.controller.podLabels $key }}
{{- fail (printf "controller.podLabels cannot hold %s: the chart sets it" $key) }}
{{- end }}
{{- end }}
