{{- define "muster.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "muster.labels" -}}
app.kubernetes.io/name: muster
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- /* The options that name each dispatcher, as a JSON list. */}}
{{- define "muster.dispatchers" -}}
{{- $options := list }}
{{- range until (int .Values.dispatcher.replicas) }}
{{- $options = append $options (printf "--dispatcher=muster-dispatcher-%d:7444" .) }}
{{- end }}
{{- toJson $options }}
{{- end }}

{{- /*
The template of every pod. It takes the chart as `root`, and:
  role       the command, and the service account unless it is `anonymous`
  args       the command's options
  secrets    the Secret to mount at each folder in /etc/muster
  labels, resources, port, claim, job
*/}}
{{- define "muster.pod" -}}
{{- $values := .root.Values -}}
metadata:
  labels:
    {{- include "muster.labels" .role | nindent 4 }}
    {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
  {{- if not (or .job (eq .role "shard")) }}
  annotations:
    muster.sh/config-hash: {{ toJson $values.config | sha256sum | trunc 16 | quote }}
  {{- end }}
spec:
  {{- if not .anonymous }}
  serviceAccountName: muster-{{ .role }}
  {{- end }}
  automountServiceAccountToken: false
  enableServiceLinks: false
  restartPolicy: {{ if .job }}OnFailure{{ else }}Always{{ end }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: { type: RuntimeDefault }
  nodeSelector: {{ merge (dict) $values.nodeSelector (dict "kubernetes.io/os" "linux") | toJson }}
  tolerations: {{ toJson $values.tolerations }}
  {{- with $values.priorityClassName }}
  priorityClassName: {{ quote . }}
  {{- end }}
  {{- with $values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  topologySpreadConstraints:
    - topologyKey: kubernetes.io/hostname
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "muster.labels" .role | nindent 10 }}
  containers:
    - name: {{ .role }}
      image: {{ include "muster.image" .root | quote }}
      args:
        - {{ .role }}
        {{- if ne .role "shard" }}
        - --kubeconfig=/etc/muster/config/kubeconfig
        {{- if not .job }}
        - --config=/etc/muster/config/config.yaml
        {{- end }}
        {{- end }}
        {{- if not .job }}
        - --probes=$(BIND_ADDRESS):10251
        {{- end }}
        {{- with .port }}
        - --listen=$(BIND_ADDRESS):{{ . }}
        {{- end }}
        {{- range .args }}
        - {{ quote . }}
        {{- end }}
      env: {{ prepend $values.env (dict "name" "BIND_ADDRESS" "value" $values.bindAddress) | toJson }}
      resources: {{ .resources | default (dict "requests" (dict "cpu" "50m" "memory" "64Mi")) | toJson }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
      terminationMessagePolicy: FallbackToLogsOnError
      {{- if not .job }}
      ports:
        - { name: probes, containerPort: 10251 }
        {{- with .port }}
        - { name: main, containerPort: {{ . }} }
        {{- end }}
      livenessProbe:
        httpGet: { path: /livez, port: probes }
        timeoutSeconds: 5
      readinessProbe:
        httpGet: { path: /readyz, port: probes }
        periodSeconds: 2
        timeoutSeconds: 2
      {{- end }}
      {{- if has .role (list "apiserver" "gateway") }}
      # Requests keep coming until every node has heard that the pod is going.
      lifecycle:
        preStop:
          sleep: { seconds: 3 }
      {{- end }}
      volumeMounts:
        {{- if ne .role "shard" }}
        - { name: config, mountPath: /etc/muster/config, readOnly: true }
        - { name: cluster, mountPath: /etc/muster/cluster, readOnly: true }
        {{- end }}
        {{- range $folder, $_ := .secrets }}
        - { name: {{ $folder }}, mountPath: /etc/muster/{{ $folder }}, readOnly: true }
        {{- end }}
        {{- if .claim }}
        - { name: data, mountPath: /var/lib/muster }
        {{- end }}
  volumes:
    {{- if ne .role "shard" }}
    - name: config
      configMap: { name: muster }
    - name: cluster
      projected:
        sources:
          - configMap: { name: kube-root-ca.crt }
          {{- if not .anonymous }}
          - serviceAccountToken: { path: token, expirationSeconds: 3600 }
          {{- end }}
    {{- end }}
    {{- range $folder, $secret := .secrets }}
    - name: {{ $folder }}
      secret: { secretName: {{ quote $secret }} }
    {{- end }}
    {{- with .claim }}
    - name: data
      persistentVolumeClaim: { claimName: {{ . }} }
    {{- end }}
{{- end }}
