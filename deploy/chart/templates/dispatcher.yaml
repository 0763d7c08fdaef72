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
---
apiVersion: v1
kind: Service
metadata:
  name: muster-dispatcher
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "muster.labels" "dispatcher" | nindent 4 }}
  ports:
    - { name: grpc, port: 7444, targetPort: main }
