{{- /* Refuses the extraEnv with which a program would not start. This file renders nothing. */}}
{{- if include "compute-domains.enabled" . }}
{{- $variables := .Files.Get "files/variables.yaml" | fromYaml }}
{{- range $name, $_ := include "compute-domains.settings" . | fromJson }}
{{- $_ := set $variables.refused.controller $name "the chart sets it from its values" }}
{{- end }}

{{- range $program, $refused := $variables.refused }}
{{- range (get $.Values $program).extraEnv }}
{{- $name := .name }}
{{- $value := .value | default "" | trim }}
{{- $refusal := printf "%s.extraEnv cannot hold %s" $program $name }}
{{- with get $refused $name }}
{{- fail (printf "%s: %s" $refusal .) }}
{{- end }}
{{- $_ := set $refused $name "it is in the list twice" }}
{{- if not (regexMatch "^[-._A-Za-z][-._A-Za-z0-9]*$" $name) }}
{{- fail (printf "%s: that is not a valid name for a variable" $refusal) }}
{{- end }}
{{- if and .value .valueFrom }}
{{- fail (printf "%s with both value and valueFrom" $refusal) }}
{{- end }}
{{- /* An empty value means the default, and one that refers to another variable is known only in the pod. */}}
{{- with and $value (not (contains "$(" $value)) (get $variables.checked $name) }}
{{- if or (not (regexMatch .pattern $value)) (and .except (regexMatch .except $value)) }}
{{- fail (printf "%s=%q: it must be %s" $refusal $value .expected) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
