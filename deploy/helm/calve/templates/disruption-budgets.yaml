{{- range $role := list "coordinator" "worker" }}
{{- $budget := (get $.Values $role).disruptionBudget }}
{{- if $budget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "calve.name" $ }}-{{ $role }}
  labels: {{- include "calve.labels" $ | nindent 4 }}
spec:
  maxUnavailable: {{ $budget.maxUnavailable }}
  # While etcd is down no pod is ready, and that must not block the draining of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "calve.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
{{- end }}
{{- end }}
