{{- /*
Helm never upgrades a CRD, and one of ours from an earlier release would drop or refuse what the programs now write.
NVIDIA's CRDs, which lack our short names, are supported as they are. This file renders nothing.
*/}}
{{- if include "compute-domains.enabled" . }}
{{- range $file, $_ := .Files.Glob "crds/*.yaml" }}
{{- $wanted := $.Files.Get $file | fromYaml }}
{{- $stored := lookup $wanted.apiVersion $wanted.kind "" $wanted.metadata.name }}
{{- if has (first $wanted.spec.names.shortNames) (dig "spec" "names" "shortNames" list $stored) }}
{{- $version := first $wanted.spec.versions }}
{{- range $stored.spec.versions }}
{{- if eq .name $version.name }}
{{- with include "compute-domains.missingFields" (list $version.schema.openAPIV3Schema .schema.openAPIV3Schema "") | trim }}
{{- fail (printf "the CRD %s is from an earlier release of this chart, and lacks %s. First run: kubectl apply --server-side --force-conflicts -f charts/compute-domains/crds" $wanted.metadata.name (replace " " ", " .)) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
