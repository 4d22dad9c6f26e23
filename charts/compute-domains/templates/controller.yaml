{{- if include "compute-domains.enabled" . }}
{{- $name := include "compute-domains.controller" . }}
{{- $controller := .Values.controller }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "compute-domains.labels" . | nindent 4 }}
spec:
  replicas: {{ int $controller.replicas }}
  strategy:
    type: RollingUpdate
    {{- if $controller.hostNetwork }}
    # Two pods cannot share a node's ports, so there may be no node for one more.
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
    {{- else if $controller.leaderElection.enabled }}
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
    {{- else }}
    # With no lease to keep them apart, the old pod is told to stop before the new one is made.
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
    {{- end }}
  selector:
    matchLabels: {{- include "compute-domains.controllerSelector" . | nindent 6 }}
  template:
    metadata:
      labels: {{ include "compute-domains.labelsWith" (list . $controller.podLabels (dict "app.kubernetes.io/component" "controller")) }}
      {{- with $controller.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      # A Service's variables could collide with the ones that the flags read.
      enableServiceLinks: false
      {{- if $controller.hostNetwork }}
      hostNetwork: true
      {{- end }}
      dnsPolicy: {{ $controller.dnsPolicy | default (ternary "ClusterFirstWithHostNet" "ClusterFirst" $controller.hostNetwork) }}
      {{- with $controller.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      securityContext: {{- include "compute-domains.podSecurityContext" . | nindent 8 }}
      containers:
        - name: controller
          image: {{ include "compute-domains.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [compute-domain-controller]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            {{- range $variable, $value := include "compute-domains.settings" . | fromJson }}
            {{- if $value }}
            - name: {{ $variable }}
              {{- /* The kubelet expands $(NAME) in a value, and reads $$ as one $. */}}
              value: {{ replace "$" "$$" $value | toJson }}
            {{- end }}
            {{- end }}
            {{- range $controller.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - name: http
              containerPort: {{ int $controller.httpPort }}
          {{- if include "compute-domains.automatic" . }}
            - name: webhook
              containerPort: {{ int .Values.automaticDomains.port }}
          # The API server goes on sending pods to a replica until it has seen it leave the Service.
          lifecycle:
            preStop:
              sleep: { seconds: 3 }
          {{- end }}
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ include "compute-domains.resources" $controller.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{- include "compute-domains.containerSecurityContext" . | nindent 12 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "compute-domains.controllerSelector" . | nindent 14 }}
          # Pods on their way out must not crowd their replacements onto one node.
          matchLabelKeys: [pod-template-hash]
      {{- with $controller.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with $controller.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      {{- with $controller.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
{{- end }}
