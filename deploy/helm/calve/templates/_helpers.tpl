{{/* Short enough for the longest suffix, "-coordinator", within 63 characters. */}}
{{- define "calve.name" -}}
{{- ternary .Release.Name (printf "%s-calve" .Release.Name) (contains "calve" .Release.Name) | trunc 51 | trimSuffix "-" -}}
{{- end -}}

{{- define "calve.selector" -}}
app.kubernetes.io/name: calve
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "calve.labels" -}}
{{ include "calve.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* The rules that span several values. values.schema.json has the others. */}}
{{- define "calve.validate" -}}
{{- $admin := .Values.adminPassword -}}
{{- if eq (empty $admin.existingSecret) (empty $admin.value) -}}
  {{- fail "give one of adminPassword.existingSecret and adminPassword.value" -}}
{{- end -}}
{{- with .Values.s3 -}}
  {{- if or (ne (empty .accessKeyId) (empty .secretAccessKey)) (and .existingSecret .accessKeyId) -}}
    {{- fail "give either s3.existingSecret, or both s3.accessKeyId and s3.secretAccessKey" -}}
  {{- end -}}
{{- end -}}
{{- with .Values.etcd -}}
  {{- if ne (len (compact (list .password.existingSecret .password.value))) (len (compact (list .user))) -}}
    {{- fail "give etcd.user together with one of etcd.password.existingSecret and etcd.password.value" -}}
  {{- end -}}
  {{- if and (or .tls.caSecret .tls.clientSecret) (contains "http://" (join "," .endpoints)) -}}
    {{- fail "etcd.tls needs https:// in every one of etcd.endpoints" -}}
  {{- end -}}
{{- end -}}
{{- with .Values.worker.autoscaling -}}
  {{- if and .enabled (not (or .cpu .tasks)) -}}
    {{- fail "give worker.autoscaling.cpu or worker.autoscaling.tasks" -}}
  {{- end -}}
  {{- if and .enabled (gt (int .minReplicas) (int .maxReplicas)) -}}
    {{- fail "worker.autoscaling.minReplicas is above its maxReplicas" -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/*
The secrets that a role reads as files, as a YAML map from the variable that names the file to its Secret and key.
Takes a dict of `root` and `role`.
*/}}
{{- define "calve.files" -}}
{{- $name := include "calve.name" .root -}}
{{- $values := .root.Values -}}
{{- if eq .role "coordinator" }}
CALVE_ADMIN_PASSWORD_FILE:
  { secret: {{ $values.adminPassword.existingSecret | default (print $name "-admin") | quote }}, key: password, path: admin-password }
{{- end }}
{{- if $values.etcd.user }}
CALVE_ETCD_PASSWORD_FILE:
  { secret: {{ $values.etcd.password.existingSecret | default (print $name "-etcd") | quote }}, key: password, path: etcd-password }
{{- end }}
{{- with $values.etcd.tls.caSecret }}
CALVE_ETCD_CA: { secret: {{ quote . }}, key: ca.crt, path: etcd-ca.crt }
{{- end }}
{{- with $values.etcd.tls.clientSecret }}
CALVE_ETCD_CERT: { secret: {{ quote . }}, key: tls.crt, path: etcd.crt }
CALVE_ETCD_KEY: { secret: {{ quote . }}, key: tls.key, path: etcd.key }
{{- end }}
{{- with $values.tls.existingSecret }}
CALVE_TLS_CA: { secret: {{ quote . }}, key: ca.crt, path: ca.crt }
CALVE_TLS_CERT: { secret: {{ quote . }}, key: tls.crt, path: tls.crt }
CALVE_TLS_KEY: { secret: {{ quote . }}, key: tls.key, path: tls.key }
{{- end }}
{{- end -}}
