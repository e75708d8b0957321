{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "calve.name" . }}-worker
  labels: {{- include "calve.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "calve.selector" . | nindent 6 }}
      app.kubernetes.io/component: worker
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 50051 }]
      from:
        - podSelector:
            matchLabels: {{- include "calve.selector" . | nindent 14 }}
    # Health and metrics.
    - ports: [{ port: 8181 }]
{{- end }}
