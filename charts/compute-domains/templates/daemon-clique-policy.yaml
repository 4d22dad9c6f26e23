{{- if and (include "compute-domains.enabled" .) .Values.admissionPolicy.enabled }}
{{- $name := printf "%s-cliques" (include "compute-domains.daemon" .) }}
{{- $labels := list "resource.nvidia.com/computeDomain" "resource.nvidia.com/computeDomain.cliqueID" }}
{{- $annotations := list "resource.nvidia.com/computeDomainName" "resource.nvidia.com/members" "compute-domains/peer-settings" }}
# Every daemon write passes this policy and a clique holds up to 1,024 entries, so each rule is one pass at most.
# Each refusal is Forbidden: the default, 422, is also what a JSON Patch that lost a race gets, and that is retried.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
spec:
  {{- include "compute-domains.policy.onlyDaemon" . | nindent 2 }}
  matchConstraints:
    {{- include "compute-domains.policy.namespaceSelector" . | nindent 4 }}
    resourceRules:
      - apiGroups: [resource.nvidia.com]
        apiVersions: ["*"]
        resources: [computedomaincliques]
        operations: [CREATE, UPDATE]
  variables:
    - name: node
      expression: {{ include "compute-domains.policy.claim" "node-name" | quote }}
    - name: pod
      expression: {{ include "compute-domains.policy.claim" "pod-name" | quote }}
    - name: podUID
      expression: {{ include "compute-domains.policy.claim" "pod-uid" | quote }}
    - name: old
      expression: "oldObject == null ? dyn({'metadata': {}}) : dyn(oldObject)"
    - name: oldLabels
      expression: variables.old.metadata.?labels.orValue({})
    - name: labels
      expression: object.metadata.?labels.orValue({})
    - name: oldAnnotations
      expression: variables.old.metadata.?annotations.orValue({})
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
  validations:
    - reason: Forbidden
      message: the daemon's token must be bound to a pod on a node
      expression: variables.node != '' && variables.podUID != ''
    # This binds the pods of an adopted domain, whose names hold its UID. A resident daemon serves any domain, so the
    # controller prunes its entry from a domain that its node does not belong to.
    - reason: Forbidden
      message: a daemon may write only the cliques of its own domain
      expression: >-
        object.metadata.name.startsWith(variables.pod.find('[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}'))
    - reason: Forbidden
      message: a daemon may change only the entry of its own node
      expression: >-
        object.?daemons.orValue([]).filter(d, d.nodeName != variables.node) ==
        variables.old.?daemons.orValue([]).filter(d, d.nodeName != variables.node)
    - reason: Forbidden
      message: a daemon may change only the owner reference to its own pod
      expression: >-
        object.metadata.?ownerReferences.orValue([]) == variables.old.metadata.?ownerReferences.orValue([]) ||
        object.metadata.?ownerReferences.orValue([]).filter(o, o.uid != variables.podUID) ==
        variables.old.metadata.?ownerReferences.orValue([]).filter(o, o.uid != variables.podUID)
    - reason: Forbidden
      message: a daemon may set only the two labels that spell the clique's name
      expression: >-
        (oldObject != null && variables.labels == variables.oldLabels) ||
        (object.metadata.name ==
        variables.labels[?'{{ first $labels }}'].orValue('') + '.' + variables.labels[?'{{ last $labels }}'].orValue('') &&
        {{ include "compute-domains.policy.sameExcept" (list "variables.oldLabels" "variables.labels" $labels) }})
    - reason: Forbidden
      message: a daemon may change only the computeDomainName, members and peer-settings annotations
      expression: >-
        {{ include "compute-domains.policy.sameExcept" (list "variables.oldAnnotations" "variables.annotations" $annotations) }}
    - reason: Forbidden
      message: a daemon may not change finalizers
      expression: object.metadata.?finalizers.orValue([]) == variables.old.metadata.?finalizers.orValue([])
---
{{ include "compute-domains.policy.binding" (list . $name) }}
{{- end }}
