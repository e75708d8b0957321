apiVersion: v1
kind: Service
metadata:
  name: {{ include "calve.name" . }}
  labels: {{- include "calve.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "calve.selector" . | nindent 4 }}
    app.kubernetes.io/component: coordinator
  ports:
    - { name: grpc, port: {{ int .Values.service.grpcPort }}, targetPort: grpc }
    - { name: http, port: {{ int .Values.service.httpPort }}, targetPort: http }
