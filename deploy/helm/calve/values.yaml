# The chart runs neither etcd nor S3. It needs warehouse, etcd.endpoints and adminPassword.
# Each secret is either in a Secret of yours, or a value from which the chart makes one.

image:
  repository: calve
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# s3://BUCKET/PREFIX, or a folder that extraVolumeMounts gives to every pod.
warehouse: ""

adminPassword:
  # Its key: password.
  existingSecret: ""
  value: ""

s3:
  region: us-east-1
  # For other servers than AWS's.
  endpoint: ""
  # Its keys: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Give no keys if the service account has a role.
  existingSecret: ""
  accessKeyId: ""
  secretAccessKey: ""

etcd:
  endpoints: []
  prefix: /calve/
  user: ""
  password:
    # Its key: password.
    existingSecret: ""
    value: ""
  tls:
    # For https:// endpoints. Its key: ca.crt.
    caSecret: ""
    # A client certificate. Its keys: tls.crt and tls.key.
    clientSecret: ""

tls:
  # Turns TLS on for every port. Its keys: tls.crt, tls.key and ca.crt. The certificate must name the hosts that
  # clients use, and *.NAMESPACE.pod.CLUSTER_DOMAIN for the workers.
  existingSecret: ""
  clusterDomain: cluster.local

log:
  level: warn
  format: json
# An OpenTelemetry collector's gRPC port, such as http://collector:4317.
otlpEndpoint: ""

# Seconds that a stopping pod has for its running work.
drainTimeout: 30

coordinator:
  replicas: 2
  # Seconds that a stopping coordinator still listens, while the Service and load balancers drop it.
  preStopSleep: 10
  # Statements may hold 60% of the memory limit.
  resources:
    requests: { cpu: "1", memory: 2Gi }
    limits: { memory: 2Gi }
  # An emptyDir, or with a storageClass a volume that is made and deleted with the pod.
  spill: { size: 10Gi, storageClass: "" }
  disruptionBudget: { enabled: true, maxUnavailable: 1 }
  # Any other setting, such as {name: CALVE_MAX_QUERIES, value: "64"}.
  env: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

worker:
  # Without autoscaling.
  replicas: 2
  resources:
    requests: { cpu: "2", memory: 4Gi }
    limits: { memory: 4Gi }
  spill: { size: 50Gi, storageClass: "" }
  disruptionBudget: { enabled: true, maxUnavailable: 1 }
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 10
    # Percent of the CPU request; 0 to leave CPU out.
    cpu: 70
    # Running stages for each worker; 0 to leave them out. It needs calve_worker_tasks in the custom metrics API.
    tasks: 0
  env: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

service:
  type: ClusterIP
  annotations: {}
  grpcPort: 50051
  httpPort: 8181

serviceAccount:
  # One of yours. By default the chart makes one, with these annotations.
  existing: ""
  annotations: {}

networkPolicy:
  # Lets only this release's pods reach the workers' gRPC port.
  enabled: true

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: { type: RuntimeDefault }

extraVolumes: []
extraVolumeMounts: []
