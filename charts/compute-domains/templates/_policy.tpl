{{/* "true", or nothing: whether the daemon's role has the verb delete on cliques, and a policy refuses its use. */}}
{{- define "compute-domains.daemonHasDelete" -}}
{{- if or .Values.admissionPolicy.enabled (include "compute-domains.onOpenShift" .) }}true{{ end }}
{{- end }}

{{/* "true", or nothing. */}}
{{- define "compute-domains.hasPolicies" -}}
{{- if and (include "compute-domains.enabled" .) .Values.admissionPolicy.enabled }}true{{ end }}
{{- end }}

{{/* The fields that confine a policy to the daemon's account. Takes the root context. */}}
{{- define "compute-domains.policy.onlyDaemon" -}}
{{- $users := list }}
{{- range include "compute-domains.namespaces" . | fromJsonArray }}
{{- $users = append $users (printf "system:serviceaccount:%s:%s" . (include "compute-domains.daemon" $)) }}
{{- end -}}
failurePolicy: Fail
matchConditions:
  - name: is-daemon
    expression: {{ printf "request.userInfo.username in %s" (toJson $users) | quote }}
{{- end }}

{{/* The same for the controller's account. */}}
{{- define "compute-domains.policy.onlyController" -}}
{{- $user := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "compute-domains.controller" .) -}}
failurePolicy: Fail
matchConditions:
  - name: is-controller
    expression: {{ printf "request.userInfo.username == %s" (toJson $user) | quote }}
{{- end }}

{{/*
A policy for the controller's account, up to its variables. `old` and `new` are the object before and after the write,
and the one that does not exist has empty metadata. Takes (list root name group resource operations).
*/}}
{{- define "compute-domains.policy.forController" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ index . 1 }}
  labels: {{- include "compute-domains.labels" (first .) | nindent 4 }}
spec:
  {{- include "compute-domains.policy.onlyController" (first .) | nindent 2 }}
  matchConstraints:
    resourceRules:
      - apiGroups: [{{ index . 2 | quote }}]
        apiVersions: ["*"]
        resources: [{{ index . 3 }}]
        operations: [{{ index . 4 }}]
  variables:
    {{- range $variable, $object := dict "old" "oldObject" "new" "object" }}
    - name: {{ $variable }}
      expression: "{{ $object }} == null ? dyn({'metadata': {}}) : dyn({{ $object }})"
    - name: {{ $variable }}Labels
      expression: variables.{{ $variable }}.metadata.?labels.orValue({})
    - name: {{ $variable }}Annotations
      expression: variables.{{ $variable }}.metadata.?annotations.orValue({})
    - name: {{ $variable }}Finalizers
      expression: variables.{{ $variable }}.metadata.?finalizers.orValue([])
    {{- end }}
{{- end }}

{{/* CEL that holds when the metadata differs in the given fields at most. Takes a list of fields. */}}
{{- define "compute-domains.policy.metadataSameExcept" -}}
{{ include "compute-domains.policy.sameExcept" (list "variables.old.metadata" "variables.new.metadata" (concat . (list "generation" "managedFields"))) }}
{{- end }}

{{/* CEL that holds when no finalizer but the controller's has come or gone. */}}
{{- define "compute-domains.policy.sameForeignFinalizers" -}}
variables.oldFinalizers.filter(f, f != 'resource.nvidia.com/computeDomain') == variables.newFinalizers.filter(f, f != 'resource.nvidia.com/computeDomain')
{{- end }}

{{/* CEL that holds when the keys outside compute-domains/ are as they were. Takes "Labels" or "Annotations". */}}
{{- define "compute-domains.policy.sameForeignKeys" -}}
variables.new{{ . }}.all(k, k.startsWith('compute-domains/') || (k in variables.old{{ . }} && variables.old{{ . }}[k] == variables.new{{ . }}[k])) && variables.old{{ . }}.all(k, k.startsWith('compute-domains/') || k in variables.new{{ . }})
{{- end }}

{{- define "compute-domains.policy.namespaceSelector" -}}
namespaceSelector:
  matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: In
      values: {{ include "compute-domains.namespaces" . }}
{{- end }}

{{/* CEL for what the API server bound into the caller's token, or '' for a token without it. Takes the claim's name. */}}
{{- define "compute-domains.policy.claim" -}}
request.userInfo.?extra[?'authentication.kubernetes.io/{{ . }}'][?0].orValue('')
{{- end }}

{{/* CEL that holds when two maps differ in the given keys at most. Takes (list old new keys). */}}
{{- define "compute-domains.policy.sameExcept" -}}
{{- $old := index . 0 }}{{ $new := index . 1 }}{{ $keys := index . 2 | toJson -}}
{{ $new }}.all(k, k in {{ $keys }} || (k in {{ $old }} && {{ $old }}[k] == {{ $new }}[k])) && {{ $old }}.all(k, k in {{ $keys }} || k in {{ $new }})
{{- end }}

{{/* Takes (list root name). */}}
{{- define "compute-domains.policy.binding" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ index . 1 }}
  labels: {{- include "compute-domains.labels" (index . 0) | nindent 4 }}
spec:
  policyName: {{ index . 1 }}
  validationActions: [Deny]
{{- end }}
