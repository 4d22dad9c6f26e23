{{- /*
The DaemonSet controller deletes a pod as soon as its node stops matching, and IMEX then stops whether or not the node's Ready
could be withdrawn. So it has to wait until the daemon has left its domain, which a daemon does by itself on such a node. The
daemon then takes the domain's label off its pod, and that change makes the DaemonSet controller try again.
*/}}
{{- if include "compute-domains.hasPolicies" . }}
{{- $name := printf "%s-eviction" (include "compute-domains.daemon" .) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConditions:
    - name: is-daemon-set-controller
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:daemon-set-controller'
  matchConstraints:
    {{- include "compute-domains.policy.namespaceSelector" . | nindent 4 }}
    objectSelector:
      matchExpressions:
        - { key: compute-domains/resident, operator: Exists }
        - { key: resource.nvidia.com/computeDomain, operator: Exists }
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [DELETE]
  variables:
    - name: containers
      expression: oldObject.?status.?containerStatuses.orValue([]).filter(c, c.name == 'compute-domain-daemon')
    # A container's first start is reported late, so one that has never ended counts as running. But a pod that the kubelet has
    # rejected, as it may after a reboot, has only a phase.
    - name: isDown
      expression: >-
        oldObject.?status.?phase.orValue('') in ['Failed', 'Succeeded'] ||
        variables.containers.exists(c, c.?state.?terminated.hasValue() || (c.?state.?waiting.hasValue() && c.?lastState.?terminated.hasValue()))
    # Its node has stopped reporting, so Kubernetes has turned the pod NotReady over the kubelet's last word.
    - name: isSilent
      expression: >-
        variables.containers.exists(c, c.?ready.orValue(false)) &&
        !oldObject.status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'True')
  validations:
    # A daemon that is down, or on a dead node, would never leave its domain.
    - reason: Forbidden
      message: >-
        the daemon still serves a domain, and the pod goes by itself once the daemon has left it; that takes a running controller, and a daemon that is cut off from the API server needs its pod deleted by hand
      expression: variables.isDown || variables.isSilent
---
{{ include "compute-domains.policy.binding" (list . $name) }}
{{- end }}
