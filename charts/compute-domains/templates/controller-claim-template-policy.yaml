{{- if include "compute-domains.hasPolicies" . }}
{{- $name := printf "%s-claim-templates" (include "compute-domains.controller" .) }}
---
{{ include "compute-domains.policy.forController" (list . $name "resource.k8s.io" "resourceclaimtemplates" "CREATE, UPDATE, DELETE") }}
    # One that has lost its labels still has the finalizer, and one that was released still has its labels.
    {{- range list "old" "new" }}
    - name: {{ . }}IsOwn
      expression: >-
        (request.namespace == {{ toJson $.Release.Namespace }} && 'compute-domains/resident' in variables.{{ . }}Labels) ||
        'resource.nvidia.com/computeDomain' in variables.{{ . }}Finalizers ||
        ('resource.nvidia.com/computeDomain' in variables.{{ . }}Labels && 'resource.nvidia.com/computeDomainTarget' in variables.{{ . }}Labels)
    {{- end }}
  validations:
    - reason: Forbidden
      message: the controller may write only the claim templates of domains
      expression: >-
        request.operation == 'CREATE' ? variables.newIsOwn : variables.oldIsOwn
    - reason: Forbidden
      message: the controller may change no finalizer but its own
      expression: >-
        request.operation == 'DELETE' ||
        {{ include "compute-domains.policy.sameForeignFinalizers" . }}
    # A template's spec cannot change. In v1beta1 a request has no `exactly`, and holds those fields itself.
    - reason: Forbidden
      message: the controller's claim templates may ask only for a channel or the daemon's device, without admin access
      expression: >-
        request.operation != 'CREATE' ||
        variables.new.spec.spec.devices.?requests.orValue([]).map(r, r.?exactly.orValue(r)).all(r,
        !r.?adminAccess.orValue(false) &&
        r.?deviceClassName.orValue('') in ['compute-domain-default-channel.nvidia.com', 'compute-domain-daemon.nvidia.com'])
---
{{ include "compute-domains.policy.binding" (list . $name) }}
{{- end }}
