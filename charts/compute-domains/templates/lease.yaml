{{- with .Values.controller.leaderElection }}
{{- if and .enabled (not .existingLease) }}
# The controller would create it, but then an uninstall would leave it behind. Helm owns no field of its spec.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: {{ include "compute-domains.lease" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "compute-domains.labels" $ | nindent 4 }}
{{- end }}
{{- end }}
