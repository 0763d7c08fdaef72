{{- if ne .Release.Namespace "muster-system" }}
{{- fail "Muster runs in muster-system: give --namespace muster-system --create-namespace" }}
{{- end }}
{{- $defaults := dict "apiVersion" "muster.sh/v1alpha1" "kind" "MusterConfiguration" }}
{{- $lease := dict "leaderElection" (dict "resourceNamespace" "muster-system" "resourceName" "muster") }}
{{- if and (gt (int .Values.dispatcher.replicas) 1) (not (dig "leaderElection" "leaderElect" true .Values.config)) }}
{{- fail "several dispatchers need leaderElect" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: muster
data:
  config.yaml: {{ mergeOverwrite $defaults (deepCopy .Values.config) $lease | toYaml | quote }}
  kubeconfig: |
    apiVersion: v1
    kind: Config
    current-context: here
    contexts:
      - name: here
        context: { cluster: here, user: pod }
    clusters:
      - name: here
        cluster:
          server: https://kubernetes.default.svc
          certificate-authority: /etc/muster/cluster/ca.crt
    users:
      - name: pod
        user:
          tokenFile: /etc/muster/cluster/token
