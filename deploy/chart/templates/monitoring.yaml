{{- if and .Values.monitoring.enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1") }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: muster
  labels: {{ toJson .Values.monitoring.labels }}
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: muster }
  podMetricsEndpoints:
    - port: probes
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: muster
  labels: {{ toJson .Values.monitoring.labels }}
spec: {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
