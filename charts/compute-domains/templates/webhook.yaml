{{- if include "compute-domains.automatic" . }}
{{- $name := include "compute-domains.webhook" . }}
{{- $certManager := include "compute-domains.certManager" . }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
spec:
  selector: {{- include "compute-domains.controllerSelector" . | nindent 4 }}
  ports:
    - name: https
      port: 443
      targetPort: webhook
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
  {{- if $certManager }}
  annotations:
    cert-manager.io/inject-ca-from: {{ printf "%s/%s" .Release.Namespace $name | quote }}
  {{- end }}
webhooks:
  - name: pods.compute-domains.resource.nvidia.com
    admissionReviewVersions: [v1]
    {{- /* The caBundle is left to the controller or to cert-manager, so that every rendering is the same. */}}
    clientConfig:
      service:
        name: {{ $name }}
        namespace: {{ .Release.Namespace | quote }}
        path: /mutate
        port: 443
    # Only pods that ask for a domain are sent here, so no other pod depends on the controller.
    objectSelector:
      matchExpressions:
        - { key: compute-domains/group, operator: Exists }
    rules:
      - { apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced }
    # A pod admitted without its channel would start, and fail only at its first exchange of memory.
    failurePolicy: Fail
    # A later webhook may add a container that asks for GPUs.
    reinvocationPolicy: IfNeeded
    sideEffects: None
    timeoutSeconds: 10
---
{{- if $certManager }}
{{- $issuer := .Values.automaticDomains.certManager.issuerRef }}
{{- if not $issuer }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
spec:
  selfSigned: {}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
spec:
  secretName: {{ include "compute-domains.webhookSecret" . }}
  dnsNames: [{{ printf "%s.%s.svc" $name .Release.Namespace | quote }}]
  {{- if not $issuer }}
  # A self-signed certificate is its own issuer, and X.509 allows no issuer without a name.
  subject: { organizations: [compute-domains] }
  {{- end }}
  issuerRef: {{ $issuer | default (dict "kind" "Issuer" "name" $name) | toJson }}
{{- else }}
# The controller fills it. Since it exists already, the controller needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
type: Opaque
{{- end }}
{{- end }}
