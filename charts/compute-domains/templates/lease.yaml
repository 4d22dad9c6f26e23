{{- /*
The controller would create its Lease, but then an uninstall would leave it behind. The Lease stays in the release while
it is not in use: if Helm deleted it, the outgoing controller would create it again without Helm's labels, and Helm
refuses to take such an object back. One that has already come back that way is used as it is.
*/}}
{{- $name := include "compute-domains.controller" . }}
{{- $stored := lookup "coordination.k8s.io/v1" "Lease" .Release.Namespace $name }}
{{- $isForeign := and $stored (ne (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $stored) .Release.Name) }}
{{- if and (include "compute-domains.enabled" .) (not $isForeign) (ne .Values.controller.leaderElection.existingLease $name) }}
# Helm owns no field of its spec.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
{{- end }}
