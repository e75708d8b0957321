{{- include "calve.validate" . }}
{{- $name := include "calve.name" . }}
{{- range $role := list "coordinator" "worker" }}
{{- $own := get $.Values $role }}
{{- $files := include "calve.files" (dict "root" $ "role" $role) | fromYaml }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-{{ $role }}
  labels:
    {{- include "calve.labels" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $role }}
spec:
  {{- if not (dig "autoscaling" "enabled" false $own) }}
  replicas: {{ int $own.replicas }}
  {{- end }}
  # An old pod stops only when a new one is ready, so there is always one to take its work.
  strategy:
    type: RollingUpdate
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  minReadySeconds: 10
  selector:
    matchLabels:
      {{- include "calve.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
  template:
    metadata:
      labels:
        {{- include "calve.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $role }}
      {{- with $own.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $.Values.serviceAccount.existing | default $name }}
      automountServiceAccountToken: false
      # Kubernetes would add variables named after each Service, and this chart's begin as Calve's own do.
      enableServiceLinks: false
      # The period includes the preStop sleep.
      terminationGracePeriodSeconds: {{ add ($own.preStopSleep | default 0) $.Values.drainTimeout 15 }}
      securityContext: {{- toYaml $.Values.podSecurityContext | nindent 8 }}
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key, $value := pick $own "nodeSelector" "tolerations" "affinity" }}
      {{- with $value }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "calve.selector" $ | nindent 14 }}
              app.kubernetes.io/component: {{ $role }}
      containers:
        - {{ include "calve.container" (dict "root" $ "role" $role "files" $files) | indent 10 | trim }}
      volumes:
        - name: spill
          {{- if $own.spill.storageClass }}
          ephemeral:
            volumeClaimTemplate:
              spec:
                accessModes: [ReadWriteOnce]
                storageClassName: {{ quote $own.spill.storageClass }}
                resources:
                  requests: { storage: {{ $own.spill.size }} }
          {{- else }}
          emptyDir: { sizeLimit: {{ $own.spill.size }} }
          {{- end }}
        - name: tmp
          emptyDir: {}
        {{- with $files }}
        - name: secrets
          projected:
            # 0440: the pod reads them as its fsGroup.
            defaultMode: 288
            sources:
              {{- range . }}
              - secret:
                  name: {{ quote .secret }}
                  items: [{ key: {{ .key }}, path: {{ .path }} }]
              {{- end }}
        {{- end }}
        {{- with $.Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
