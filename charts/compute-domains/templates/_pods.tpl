{{/* The security context of a pod that needs no privilege. It passes the restricted Pod Security level. */}}
{{- define "compute-domains.podSecurityContext" -}}
runAsNonRoot: true
{{- /* The image's user is root, for the daemon. OpenShift assigns an ID itself and refuses any other. */}}
{{- if not (include "compute-domains.onOpenShift" .) }}
runAsUser: 65532
runAsGroup: 65532
{{- end }}
seccompProfile:
  type: RuntimeDefault
{{- end }}

{{- define "compute-domains.containerSecurityContext" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
{{- end }}
