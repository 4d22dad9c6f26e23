{{/*
`helm upgrade --reuse-values` brings the defaults of the installed chart and none of this one's. That shows in values
that this release has added. Every template comes here first, so none fails on a missing value with a message of Helm's.
*/}}
{{- define "compute-domains.requireDefaults" -}}
{{- range list (list "controller" "hostNetwork") (list "controller" "dnsPolicy") (list "daemon" "maxUnavailable") (list "domains" "maxKeepWarm") (list "networkPolicy" "ingress") }}
{{- if not (hasKey (get $.Values (first .)) (last .)) }}
{{- fail (printf "this release's defaults are missing, such as %s. Upgrade with --reset-then-reuse-values, not --reuse-values, which keeps those of the installed release" (join "." .)) }}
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
