{{/*
Refuses values that lack a default. `helm upgrade --reuse-values` brings the defaults of the installed chart and none of
this one's, and an empty value removes one. The schema could require these values, but its message would not say what to
do. Every template comes here first, through "compute-domains.enabled".
*/}}
{{- define "compute-domains.requireDefaults" -}}
{{- range $path := list
  "enabled" "controller.hostNetwork" "daemon.maxUnavailable" "networkPolicy.ingress"
  "automaticDomains.enabled" "automaticDomains.rackPlacement" "automaticDomains.port" "automaticDomains.certManager.enabled"
  "jobRecords.enabled" "jobRecords.retention" "jobRecords.maxPerNamespace"
  "domains.protect" "domains.keepWarm" "domains.maxKeepWarm" "domains.earlyStart" "domains.wakePods"
  "health.interval" "health.selfTestInterval" "health.preferHealthyNodes"
  "health.quarantine.enabled" "health.quarantine.after" "health.quarantine.liftAfter" "health.quarantine.maxPercent"
}}
{{- $value := $.Values }}
{{- range splitList "." $path }}
{{- if not (hasKey $value .) }}
{{- fail (printf "%s has no value. Upgrade with --reset-then-reuse-values, since --reuse-values keeps the defaults of the installed release. If you set it to nothing or null, leave it out instead" $path) }}
{{- end }}
{{- $value = get $value . }}
{{- end }}
{{- end }}
{{- end }}

{{/* The paths of the fields that one schema has and another lacks, each followed by a space. Takes (list wanted stored path). */}}
{{- define "compute-domains.missingFields" -}}
{{- $wanted := index . 0 }}{{ $stored := index . 1 }}{{ $path := index . 2 }}
{{- range $name, $field := $wanted.properties }}
{{- if hasKey ($stored.properties | default dict) $name }}
{{- include "compute-domains.missingFields" (list $field (get $stored.properties $name) (printf "%s.%s" $path $name)) }}
{{- else }}{{ $path }}.{{ $name }} {{ end }}
{{- end }}
{{- with $wanted.items }}{{ include "compute-domains.missingFields" (list . ($stored.items | default dict) $path) }}{{ end }}
{{- end }}
