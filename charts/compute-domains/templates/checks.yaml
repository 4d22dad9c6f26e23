{{- if include "compute-domains.enabled" . }}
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

{{- range $gate := list "ComputeDomainChannelReservations" "ComputeDomainDaemonSet" }}
{{- if get $.Values.featureGates $gate }}
{{- fail (printf "featureGates.%s=true is not supported: turn it off in both charts, or use NVIDIA's controller" $gate) }}
{{- end }}
{{- end }}

{{- if and (include "compute-domains.automatic" .) (eq (int .Values.automaticDomains.port) (int .Values.controller.httpPort)) }}
{{- fail "automaticDomains.port must differ from controller.httpPort" }}
{{- end }}

{{- with .Values.automaticDomains.certManager.issuerRef }}
{{- if not .name }}
{{- fail "automaticDomains.certManager.issuerRef needs a name. Leave it empty for a self-signed issuer" }}
{{- end }}
{{- end }}

{{- if has (int .Values.daemon.httpPort) (list 50000 50005) }}
{{- fail "daemon.httpPort cannot be 50000 or 50005: IMEX listens there" }}
{{- end }}

{{- if regexMatch "^[0.hms]+$" (.Values.daemon.peerCheckInterval | default "") }}
{{- fail "daemon.peerCheckInterval must be above 0" }}
{{- end }}

{{- range $path, $duration := dict "domains.keepWarm" .Values.domains.keepWarm "domains.maxKeepWarm" .Values.domains.maxKeepWarm "daemon.peerCheckInterval" .Values.daemon.peerCheckInterval }}
{{- /* dateModify leaves the date as it is when a duration overflows. */}}
{{- $epoch := toDate "2006" "1970" }}
{{- if and (regexMatch "[1-9][0-9]{6}" (toString $duration)) ($epoch.Equal (dateModify (toString $duration) $epoch)) }}
{{- fail (printf "%s is too long: a duration is at most 2562047h" $path) }}
{{- end }}
{{- end }}

{{- with and (include "compute-domains.onOpenShift" .) .Values.daemon.securityContext }}
{{- if or .seccompProfile .privileged (.capabilities).add }}
{{- fail "on OpenShift, daemon.securityContext cannot hold seccompProfile, privileged or capabilities.add: the anyuid constraint would refuse every daemon pod" }}
{{- end }}
{{- end }}

{{- range $key, $value := .Values.imex.configOverrides }}
{{- if and (has $key (list "SERVER_PORT" "IMEX_CMD_PORT")) (or (lt (int $value) 1) (gt (int $value) 65535)) }}
{{- fail (printf "imex.configOverrides.%s must be a port, 1 to 65535" $key) }}
{{- end }}
{{- if has (upper $key) (list "IMEX_CMD_BIND_INTERFACE_IP" "IMEX_NODE_CONFIG_FILE") }}
{{- fail (printf "imex.configOverrides.%s is set by the daemon and cannot be overridden" $key) }}
{{- end }}
{{- end }}

{{- range $component := list "controller" "daemon" }}
{{- if eq (toString (get $.Values $component).priorityClassName) "compute-domains-controller" }}
{{- fail (printf "%s.priorityClassName: the chart's class is now %s, since Kubernetes lets no class change whether it preempts" $component (include "compute-domains.priorityClass" $)) }}
{{- end }}
{{- end }}

{{- if .Values.imagePrePull }}
{{- fail "imagePrePull is gone, because the daemon now stays on each GPU node. Move its nodeSelector, affinity and tolerations to daemon, and remove it, as with --set imagePrePull=null" }}
{{- end }}

{{- with .Values.daemon.affinity }}
{{- if or (omit . "nodeAffinity") (omit (.nodeAffinity | default dict) "requiredDuringSchedulingIgnoredDuringExecution") }}
{{- fail "daemon.affinity can hold only nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution: a DaemonSet heeds nothing else" }}
{{- end }}
{{- end }}

{{- range .Values.daemon.tolerations }}
{{- if hasKey . "tolerationSeconds" }}
{{- fail "daemon.tolerations cannot hold tolerationSeconds: a daemon must outlast every job on its node" }}
{{- end }}
{{- end }}

{{- $own := include "compute-domains.ownLabels" . | fromYaml | keys | concat (list "app.kubernetes.io/component") }}
{{- $ofDaemons := list "app.kubernetes.io/name" "app.kubernetes.io/component" "controller-revision-hash" "pod-template-generation" "compute-domains/resident" "resource.nvidia.com/computeDomain" "resource.nvidia.com/computeDomain.cliqueID" }}
{{- range list
  (list "commonLabels" .Values.commonLabels (concat $own $ofDaemons))
  (list "controller.podLabels" .Values.controller.podLabels $own)
  (list "daemon.podLabels" .Values.daemon.podLabels $ofDaemons)
  (list "daemon.podAnnotations" .Values.daemon.podAnnotations (list "compute-domains/assignment" "compute-domains/restarts" "resource.nvidia.com/templateHash"))
}}
{{- $path := index . 0 }}{{ $reserved := index . 2 }}
{{- range $key, $_ := index . 1 }}
{{- if eq $key "compute-domains/group" }}
{{- fail (printf "%s cannot hold %s: the chart's own pods would then wait for a domain" $path $key) }}
{{- end }}
{{- if has $key $reserved }}
{{- fail (printf "%s cannot hold %s: the chart or its programs set it" $path $key) }}
{{- end }}
{{- end }}
{{- end }}

{{- /* A new name deletes the old service account, and with it the tokens of the daemons that are running. */}}
{{- if .Release.IsUpgrade }}
{{- range (lookup "apps/v1" "DaemonSet" .Release.Namespace "").items }}
{{- $account := dig "spec" "template" "spec" "serviceAccountName" "" . }}
{{- $runsDaemon := eq (index .spec.template.spec.containers 0).name "compute-domain-daemon" }}
{{- if and $runsDaemon (dig "status" "currentNumberScheduled" 0 .) (ne $account (include "compute-domains.daemon" $)) }}
{{- if lookup "v1" "ServiceAccount" $.Release.Namespace $account | dig "metadata" "annotations" "meta.helm.sh/release-name" "" | eq $.Release.Name }}
{{- fail (printf "nameOverride and fullnameOverride cannot change while daemons run: the pods of DaemonSet %s need the service account %s" .metadata.name $account) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
