{{- if .Values.certificates.managed }}
{{- $args := list }}
{{- range .Values.gateway.names }}{{ $args = append $args (print "--advertise=" .) }}{{ end }}
{{- $pod := include "muster.pod" (dict "root" . "role" "certificates" "job" true "args" $args) }}
# The other pods wait for its Secrets. A Job cannot be changed, so another template gets another name.
apiVersion: batch/v1
kind: Job
metadata:
  name: muster-certificates-{{ sha256sum $pod | trunc 8 }}
spec:
  template: {{- nindent 4 $pod }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: muster-certificates
spec:
  schedule: {{ quote .Values.certificates.schedule }}
  concurrencyPolicy: Replace
  jobTemplate:
    spec:
      template: {{- nindent 8 $pod }}
{{- end }}
---
# An APIService that outlived its server would stall the deletion of every namespace.
apiVersion: batch/v1
kind: Job
metadata:
  name: muster-unregister
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  template: {{- include "muster.pod" (dict "root" . "role" "unregister" "job" true) | nindent 4 }}
