{{- if include "compute-domains.hasPolicies" . }}
{{- $name := printf "%s-daemon-sets" (include "compute-domains.controller" .) }}
{{- $daemon := include "compute-domains.daemon" . }}
{{- $granted := .Values.daemon.securityContext | default dict }}
{{- $secrets := list "" }}
{{- range .Values.daemon.extraEnv }}{{ $secrets = append $secrets (dig "valueFrom" "secretKeyRef" "name" "" .) | uniq }}{{ end }}
---
{{ include "compute-domains.policy.forController" (list . $name "apps" "daemonsets" "CREATE, UPDATE, DELETE") }}
    - name: isResident
      expression: {{ printf "request.namespace == %s && request.name == 'compute-domain-daemon'" (toJson .Release.Namespace) | quote }}
    # NVIDIA's controller made it for one domain, or release 0.1.0 did. Anyone may copy a domain's label, so that is not enough.
    - name: isAdopted
      expression: >-
        'resource.nvidia.com/computeDomain' in variables.oldFinalizers ||
        ('resource.nvidia.com/computeDomain' in variables.oldLabels &&
        variables.old.spec.template.spec.containers.exists(c, c.name == 'compute-domain-daemon'))
    - name: keepsTemplate
      expression: >-
        request.operation == 'DELETE' ||
        (request.operation == 'UPDATE' && variables.new.spec.template == variables.old.spec.template)
    - name: pod
      expression: variables.new.spec.template.spec
    - name: containers
      expression: variables.pod.containers + variables.pod.?initContainers.orValue([])
  validations:
    - reason: Forbidden
      message: the controller may write only the DaemonSets of daemons
      expression: >-
        variables.isResident || variables.isAdopted
    - reason: Forbidden
      message: the controller may only release and delete an adopted DaemonSet
      expression: >-
        variables.isResident || request.operation != 'UPDATE' || (
        variables.new.spec == variables.old.spec &&
        {{ include "compute-domains.policy.metadataSameExcept" (list "finalizers") }})
    - reason: Forbidden
      message: the controller may change no finalizer but its own
      expression: >-
        request.operation == 'DELETE' ||
        {{ include "compute-domains.policy.sameForeignFinalizers" . }}
    - reason: Forbidden
      message: the controller's DaemonSets must run under the service account {{ $daemon }}
      expression: >-
        variables.keepsTemplate || variables.pod.?serviceAccountName.orValue('') == {{ toJson $daemon }}
    - reason: Forbidden
      message: the controller's DaemonSets may not use the host's namespaces or ports
      expression: >-
        variables.keepsTemplate || (
        !variables.pod.?hostNetwork.orValue(false) && !variables.pod.?hostPID.orValue(false) && !variables.pod.?hostIPC.orValue(false) &&
        variables.containers.all(c, c.?ports.orValue([]).all(p, p.?hostPort.orValue(0) == 0)))
    - reason: Forbidden
      message: the controller's DaemonSets may have only emptyDir and downwardAPI volumes
      expression: >-
        variables.keepsTemplate || variables.pod.?volumes.orValue([]).all(v, has(v.emptyDir) || has(v.downwardAPI))
    - reason: Forbidden
      message: the controller's DaemonSets may read only the Secrets that daemon.extraEnv names
      expression: >-
        variables.keepsTemplate || variables.containers.all(c, !has(c.envFrom) &&
        c.?env.orValue([]).all(e, e.?valueFrom.?secretKeyRef.?name.orValue('') in {{ toJson $secrets }}))
    - reason: Forbidden
      message: the controller's DaemonSets may have no privilege beyond daemon.securityContext
      expression: >-
        variables.keepsTemplate || (
        variables.new.spec.template.metadata.?annotations.orValue({}).all(k,
        !k.startsWith('container.apparmor.') || k in {{ .Values.daemon.podAnnotations | default dict | keys | sortAlpha | toJson }}) &&
        ([variables.pod] + variables.containers).map(c, c.?securityContext.orValue({})).all(s,
        {{- if not $granted.privileged }}
        !s.?privileged.orValue(false) &&
        {{- end }}
        {{- if not $granted.seLinuxOptions }}
        !has(s.seLinuxOptions) &&
        {{- end }}
        {{- range $profile := list "seccompProfile" "appArmorProfile" }}
        s.?{{ $profile }}.?type.orValue('RuntimeDefault') in {{ list "RuntimeDefault" (dig $profile "type" "" $granted) | toJson }} &&
        {{- end }}
        s.?procMount.orValue('Default') in {{ list "Default" ($granted.procMount | default "") | toJson }} &&
        s.?capabilities.?add.orValue([]).all(name, name in {{ dig "capabilities" "add" list $granted | toJson }}) &&
        !has(s.sysctls)))
---
{{ include "compute-domains.policy.binding" (list . $name) }}
{{- end }}
