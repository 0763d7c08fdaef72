{{- range $name, $set := .Values.shards }}
{{- $args := append (include "muster.dispatchers" $ | fromJsonArray) "--credentials=/etc/muster/client" }}
{{- range $set.subClusters }}{{ $args = append $args (print "--sub-cluster=" .) }}{{ end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: muster-shard-{{ $name }}
spec:
  replicas: {{ $set.replicas }}
  selector:
    matchLabels:
      {{- include "muster.labels" "shard" | nindent 6 }}
      muster.sh/shards: {{ quote $name }}
  template:
    {{- $pod := dict "root" $ "role" "shard" "anonymous" true "args" $args "labels" (dict "muster.sh/shards" $name) }}
    {{- $_ := set $pod "resources" ($set.resources | default (dig "general" "resources" nil $.Values.shards)) }}
    {{- include "muster.pod" (set $pod "secrets" (dict "client" "muster-shard-tls")) | nindent 4 }}
{{- end }}
