{{- $prePull := .Values.imagePrePull }}
{{- $startsDaemons := and (eq .Values.imex.mode "driverManaged") (gt (int .Values.controller.replicas) 0) }}
{{- if and (include "compute-domains.enabled" .) $prePull.enabled $startsDaemons }}
{{- $name := printf "%s-pre-pull" (include "compute-domains.prefix" .) }}
{{- $component := dict "app.kubernetes.io/component" "pre-pull" }}
# A job waits for its node's daemon, and so would wait for the pull of this image. The kubelet never collects an image
# that a running container uses, so a sleeping one keeps it on every GPU node.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "compute-domains.labelsWith" (list . $component) }}
spec:
  # Nothing depends on these pods, and a node that is down must not keep a new image from the others.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: { maxUnavailable: 100% }
  selector:
    matchLabels: {{ include "compute-domains.releaseSelector" . | fromYaml | merge (dict) $component | toJson }}
  template:
    metadata:
      labels: {{ include "compute-domains.labelsWith" (list . $prePull.podLabels $component) }}
      {{- with $prePull.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # As process 1, sleep ignores SIGTERM.
      terminationGracePeriodSeconds: 0
      {{- with .Values.daemon.imagePullSecrets | default .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      securityContext: {{- include "compute-domains.podSecurityContext" . | nindent 8 }}
      containers:
        - name: pre-pull
          image: {{ include "compute-domains.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [sleep, infinity]
          {{- with $prePull.resources }}
          resources: {{ include "compute-domains.resources" . }}
          {{- else }}
          # The limit is for the container runtime, which needs far more to start a container than sleep does to run.
          resources: { requests: { cpu: 1m, memory: 2Mi }, limits: { memory: 32Mi } }
          {{- end }}
          securityContext: {{- include "compute-domains.containerSecurityContext" . | nindent 12 }}
      tolerations: {{ $prePull.tolerations | default (list (dict "operator" "Exists")) | toJson }}
      {{- with $prePull.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- if $prePull.affinity }}
      affinity: {{ toJson $prePull.affinity }}
      {{- else if not $prePull.nodeSelector }}
      # The labels that the GPU Operator, node feature discovery, NVIDIA's plugin and GKE give to a GPU node.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{ key: nvidia.com/gpu.present, operator: In, values: ["true"] }]
              {{- range list "10de" "0300_10de" "0302_10de" }}
              - matchExpressions: [{ key: feature.node.kubernetes.io/pci-{{ . }}.present, operator: In, values: ["true"] }]
              {{- end }}
              - matchExpressions: [{ key: nvidia.com/gpu.clique, operator: Exists }]
              - matchExpressions: [{ key: cloud.google.com/gke-accelerator, operator: Exists }]
      {{- end }}
{{- end }}
