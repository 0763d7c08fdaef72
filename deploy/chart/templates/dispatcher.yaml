# A StatefulSet only so that each has a name: shards and the gateway connect to all of them.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: muster-dispatcher
spec:
  replicas: {{ .Values.dispatcher.replicas }}
  serviceName: muster-dispatcher
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "muster.labels" "dispatcher" | nindent 6 }}
  template:
    {{- $pod := dict "root" . "role" "dispatcher" "port" 7444 "resources" .Values.dispatcher.resources }}
    {{- $_ := set $pod "args" (list "--tls=/etc/muster/tls") }}
    {{- include "muster.pod" (set $pod "secrets" (dict "tls" "muster-dispatcher-tls")) | nindent 4 }}
{{- range until (int .Values.dispatcher.replicas) }}
---
# Not a headless one, since DNS would go on giving a replaced pod's address.
apiVersion: v1
kind: Service
metadata:
  name: muster-dispatcher-{{ . }}
spec:
  publishNotReadyAddresses: true
  selector: { statefulset.kubernetes.io/pod-name: muster-dispatcher-{{ . }} }
  ports:
    - { name: grpc, port: 7444, targetPort: main }
{{- end }}
