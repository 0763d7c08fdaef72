image:
  # Where you have pushed the image that deploy/Dockerfile builds.
  repository: muster
  # Empty, the chart's appVersion.
  tag: ""
  pullSecrets: []

# The fields of a MusterConfiguration. The chart sets the name and namespace of the Lease.
config: {}

store:
  # sled keeps it on a volume, which outlives the release.
  size: 5Gi
  storageClass: ""
  # With endpoints it is on etcd instead, and there can be several API servers.
  etcd:
    endpoints: []
    prefix: /muster
    # A Secret with ca.crt and, if etcd wants them, tls.crt and tls.key.
    secret: ""
    compact: true

apiserver:
  replicas: 1
  resources:
    requests: { cpu: 250m, memory: 512Mi }
dispatcher:
  replicas: 2
  resources:
    requests: { cpu: 500m, memory: 1Gi }
gateway:
  replicas: 1
  serviceType: ClusterIP
  # More names or addresses for its certificate.
  names: []
  resources:
    requests: { cpu: 100m, memory: 128Mi }

# Sets of shards, by name. One without subClusters serves them all.
#   gpu: { replicas: 1, subClusters: [gpu] }
shards:
  general:
    replicas: 2
    resources:
      requests: { cpu: 500m, memory: 512Mi }

certificates:
  # False if you supply the Secrets.
  managed: true
  # When they are issued anew. They last 90 days.
  schedule: "17 3 * * 1"

networkPolicies: true
# A PodMonitor and a PrometheusRule, if the cluster has those kinds.
monitoring:
  enabled: true
  labels: {}

# For every pod.
bindAddress: 0.0.0.0
env: []
nodeSelector: {}
tolerations: []
priorityClassName: ""
