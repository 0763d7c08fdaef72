{{- range list "apiserver" "dispatcher" "shard" "gateway" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: muster-{{ . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "muster.labels" . | nindent 6 }}
{{- if $.Values.networkPolicies }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: muster-{{ . }}
spec:
  podSelector:
    matchLabels: {{- include "muster.labels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: probes }]
    {{- if ne . "shard" }}
    - ports: [{ port: main }]
      {{- if eq . "dispatcher" }}
      from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: muster }
            matchExpressions: [{ key: app.kubernetes.io/component, operator: In, values: [shard, gateway] }]
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
