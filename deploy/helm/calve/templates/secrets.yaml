{{- $secrets := dict
  "admin" (dict "password" .Values.adminPassword.value)
  "etcd" (dict "password" .Values.etcd.password.value)
  "s3" (dict "AWS_ACCESS_KEY_ID" .Values.s3.accessKeyId "AWS_SECRET_ACCESS_KEY" .Values.s3.secretAccessKey)
}}
{{- range $suffix, $data := $secrets }}
{{- if compact (values $data) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "calve.name" $ }}-{{ $suffix }}
  labels: {{- include "calve.labels" $ | nindent 4 }}
data:
  {{- range $key, $value := $data }}
  {{- /* A value that is read from a file ends with its line's end. */}}
  {{ $key }}: {{ trimSuffix "\n" $value | b64enc | quote }}
  {{- end }}
{{- end }}
{{- end }}
