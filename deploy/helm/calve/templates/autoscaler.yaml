{{- $scaling := .Values.worker.autoscaling }}
{{- if $scaling.enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "calve.name" . }}-worker
  labels: {{- include "calve.labels" . | nindent 4 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "calve.name" . }}-worker
  minReplicas: {{ int $scaling.minReplicas }}
  maxReplicas: {{ int $scaling.maxReplicas }}
  metrics:
    {{- with $scaling.cpu }}
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: {{ int . }} }
    {{- end }}
    {{- with $scaling.tasks }}
    - type: Pods
      pods:
        metric: { name: calve_worker_tasks }
        target: { type: AverageValue, averageValue: {{ int . | quote }} }
    {{- end }}
  behavior:
    # Work that outlasts a leaving worker's drain runs again, so workers leave one at a time.
    scaleDown:
      stabilizationWindowSeconds: 300
      policies:
        - { type: Pods, value: 1, periodSeconds: 60 }
{{- end }}
