{{- $etcd := .Values.store.etcd }}
{{- $args := list "--tls=/etc/muster/tls" "--service-port=7443" "--owner=muster-apiserver" }}
{{- /* While the store moves, the Service must not lead to pods of both. */}}
{{- $store := dict "muster.sh/store" (ternary "sled" (sha256sum $etcd.prefix | trunc 8 | print "etcd-") (empty $etcd.endpoints)) }}
{{- $secrets := dict "tls" "muster-apiserver-tls" }}
{{- $claim := "" }}
{{- if $etcd.endpoints }}
  {{- $args = concat $args (list (print "--etcd=" (join "," $etcd.endpoints)) (print "--etcd-prefix=" $etcd.prefix)) }}
  {{- if not $etcd.compact }}{{ $args = append $args "--no-etcd-compaction" }}{{ end }}
  {{- with $etcd.secret }}
    {{- $args = append $args "--etcd-tls=/etc/muster/etcd" }}
    {{- $_ := set $secrets "etcd" . }}
  {{- end }}
{{- else }}
  {{- if gt (int .Values.apiserver.replicas) 1 }}{{ fail "several API servers need store.etcd.endpoints" }}{{ end }}
  {{- $args = append $args "--data-dir=/var/lib/muster" }}
  {{- $claim = "muster-store" }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $claim }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.store.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: { storage: {{ quote .Values.store.size }} }
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: muster-apiserver
spec:
  replicas: {{ .Values.apiserver.replicas }}
  {{- if $claim }}
  strategy: { type: Recreate }
  {{- else }}
  strategy: { type: RollingUpdate, rollingUpdate: { maxSurge: 1, maxUnavailable: 0 } }
  {{- end }}
  selector:
    matchLabels: {{- include "muster.labels" "apiserver" | nindent 6 }}
  template:
    {{- $pod := dict "root" . "role" "apiserver" "port" 7443 "args" $args "secrets" $secrets "claim" $claim "labels" $store }}
    {{- include "muster.pod" (set $pod "resources" .Values.apiserver.resources) | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: muster-apiserver
spec:
  selector:
    {{- include "muster.labels" "apiserver" | nindent 4 }}
    {{- toYaml $store | nindent 4 }}
  ports:
    - { name: https, port: 7443, targetPort: main }
