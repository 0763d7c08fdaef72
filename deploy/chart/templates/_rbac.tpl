{{- /* Opens a role for one service account, and binds it. The role's rules follow. With a namespace, it holds only there. */}}
{{- define "muster.grant" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) -}}
{{- $name := print "muster-" (.name | default .to) -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }} }
subjects: [{ kind: ServiceAccount, name: muster-{{ .to }}, namespace: muster-system }]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
rules:
{{- end }}

{{- define "muster.apiServices" -}}
[v1alpha1.muster.sh, v1alpha1.kupid.gardener.cloud, v1alpha1.planner.ciena.io, v1alpha2.scheduling.k8s.io, v1alpha3.scheduling.k8s.io, v1beta1.scheduling.k8s.io]
{{- end }}
