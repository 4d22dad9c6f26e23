{{- /*
Whoever may edit a mutating webhook could point it at every object of the cluster. So this policy goes wherever
webhook-rbac.yaml grants that right, even without admissionPolicy.enabled.
*/}}
{{- if and (include "compute-domains.automatic" .) (not (include "compute-domains.certManager" .)) }}
{{- $name := include "compute-domains.webhook" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
spec:
  {{- include "compute-domains.policy.onlyController" . | nindent 2 }}
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        resources: [mutatingwebhookconfigurations]
        operations: [UPDATE]
  variables:
    - name: old
      expression: dyn(oldObject.webhooks[0])
    - name: new
      expression: dyn(object.webhooks[0])
  validations:
    - reason: Forbidden
      message: the controller may change only the caBundle of its webhook
      expression: >-
        size(object.webhooks) == 1 &&
        {{ include "compute-domains.policy.sameExcept" (list "variables.old" "variables.new" (list "clientConfig")) }} &&
        {{ include "compute-domains.policy.sameExcept" (list "variables.old.clientConfig" "variables.new.clientConfig" (list "caBundle")) }}
---
{{ include "compute-domains.policy.binding" (list . $name) }}
{{- end }}
