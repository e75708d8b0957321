{{/* The container of a coordinator or a worker. Takes a dict of `root`, `role` and `files`. */}}
{{- define "calve.container" -}}
{{- $values := .root.Values -}}
{{- $own := get $values .role -}}
{{- $tls := $values.tls.existingSecret -}}
{{- $scheme := ternary "HTTP" "HTTPS" (empty $tls) -}}
name: calve
image: {{ printf "%s:%s" $values.image.repository ($values.image.tag | default .root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $values.image.pullPolicy }}
{{- if eq .role "coordinator" }}
args: [coordinator]
lifecycle:
  # A coordinator stops listening on SIGTERM, which may come before the Service has dropped it.
  preStop:
    sleep: { seconds: {{ int $own.preStopSleep }} }
{{- else if $tls }}
# A certificate cannot list every pod's address, but one wildcard covers their names. Unlike a headless Service's
# records, such a name resolves from the pod's first moment.
command:
  - bash
  - -c
  - exec calve worker --advertise "${POD_IP//./-}.{{ .root.Release.Namespace }}.pod.{{ $values.tls.clusterDomain }}:50051"
{{- else }}
args: [worker, --insecure, --advertise, "$(POD_IP):50051"]
{{- end }}
env:
  - { name: CALVE_LISTEN, value: "0.0.0.0:50051" }
  - { name: CALVE_HTTP, value: "0.0.0.0:8181" }
  {{- if eq .role "coordinator" }}
  - { name: CALVE_WAREHOUSE, value: {{ quote $values.warehouse }} }
  {{- else }}
  - name: POD_IP
    valueFrom:
      fieldRef: { fieldPath: status.podIP }
  {{- end }}
  - { name: CALVE_ETCD, value: {{ join "," $values.etcd.endpoints | quote }} }
  - { name: CALVE_ETCD_PREFIX, value: {{ quote $values.etcd.prefix }} }
  {{- with $values.etcd.user }}
  - { name: CALVE_ETCD_USER, value: {{ quote . }} }
  {{- end }}
  {{- range $variable, $file := .files }}
  - { name: {{ $variable }}, value: /etc/calve/{{ $file.path }} }
  {{- end }}
  - { name: CALVE_SPILL_DIR, value: /var/cache/calve }
  - { name: CALVE_DRAIN_TIMEOUT, value: {{ int $values.drainTimeout | quote }} }
  - { name: CALVE_LOG, value: {{ quote $values.log.level }} }
  - { name: CALVE_LOG_FORMAT, value: {{ $values.log.format }} }
  {{- with $values.otlpEndpoint }}
  - { name: CALVE_OTLP_ENDPOINT, value: {{ quote . }} }
  {{- end }}
  - { name: AWS_REGION, value: {{ quote $values.s3.region }} }
  {{- with $values.s3.endpoint }}
  - { name: AWS_ENDPOINT_URL, value: {{ quote . }} }
  - { name: AWS_ALLOW_HTTP, value: {{ hasPrefix "http://" . | quote }} }
  {{- end }}
  {{- if or $values.s3.existingSecret $values.s3.accessKeyId }}
  {{- $secret := $values.s3.existingSecret | default (print (include "calve.name" .root) "-s3") }}
  {{- range list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" }}
  - name: {{ . }}
    valueFrom:
      secretKeyRef: { name: {{ quote $secret }}, key: {{ . }} }
  {{- end }}
  {{- end }}
  {{- with $own.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
ports:
  - { name: grpc, containerPort: 50051 }
  - { name: http, containerPort: 8181 }
startupProbe:
  httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 60
# Not /readyz: a restart does not bring etcd or the bucket back.
livenessProbe:
  httpGet: { path: /healthz, port: http, scheme: {{ $scheme }} }
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: { path: /readyz, port: http, scheme: {{ $scheme }} }
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 3
resources: {{- toYaml $own.resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
volumeMounts:
  - { name: spill, mountPath: /var/cache/calve }
  - { name: tmp, mountPath: /tmp }
  {{- if .files }}
  - { name: secrets, mountPath: /etc/calve, readOnly: true }
  {{- end }}
  {{- with $values.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}
