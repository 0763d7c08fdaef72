apiVersion: apps/v1
kind: Deployment
metadata:
  name: muster-gateway
spec:
  replicas: {{ .Values.gateway.replicas }}
  selector:
    matchLabels: {{- include "muster.labels" "gateway" | nindent 6 }}
  template:
    {{- $pod := dict "root" . "role" "gateway" "anonymous" true "port" 7445 "resources" .Values.gateway.resources }}
    {{- $args := list "--tls=/etc/muster/tls" "--credentials=/etc/muster/client" }}
    {{- $_ := set $pod "args" (concat $args (include "muster.dispatchers" . | fromJsonArray)) }}
    {{- $_ := set $pod "secrets" (dict "tls" "muster-gateway-tls" "client" "muster-gateway-client-tls") }}
    {{- include "muster.pod" $pod | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: muster-gateway
spec:
  type: {{ .Values.gateway.serviceType }}
  selector: {{- include "muster.labels" "gateway" | nindent 4 }}
  ports:
    - { name: https, port: 7445, targetPort: main }
