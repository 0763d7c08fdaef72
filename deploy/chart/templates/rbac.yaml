# Shards and the gateway have no account.
{{- range compact (list "apiserver" "dispatcher" "unregister" (ternary "certificates" "" .Values.certificates.managed)) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: muster-{{ . }}
{{- end }}

{{ include "muster.grant" (dict "to" "apiserver") }}
  - { apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create] }
  - { apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create] }
  - { apiGroups: [""], resources: [namespaces], verbs: [get, list, watch] }
  - { apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list, watch] }
  - apiGroups: [kupid.gardener.cloud]
    resources: [clusterpodschedulingpolicies, podschedulingpolicies]
    verbs: [list, watch]
  - { apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [muster-apiserver], verbs: [get] }
  - { apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [get, list] }
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    resourceNames: {{ include "muster.apiServices" . }}
    verbs: [create, patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [muster]
    verbs: [create, patch]

{{ include "muster.grant" (dict "to" "apiserver" "namespace" "kube-system") }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [extension-apiserver-authentication]
    verbs: [get, list, watch]

{{ include "muster.grant" (dict "to" "dispatcher") }}
  - { apiGroups: [""], resources: [nodes, namespaces], verbs: [list, watch] }
  - { apiGroups: [""], resources: [pods], verbs: [get, list, watch, delete] }
  - { apiGroups: [""], resources: [pods/binding, events], verbs: [create] }
  - { apiGroups: [""], resources: [pods/status], verbs: [patch] }
  - { apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [list, watch, patch] }
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csidrivers, csinodes, csistoragecapacities]
    verbs: [list, watch]
  - { apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch] }
  - { apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch] }
  - { apiGroups: [scheduling.k8s.io], resources: [workloads], verbs: [create, patch, delete] }
  - { apiGroups: [scheduling.k8s.io], resources: [podgroups], verbs: [list, watch, create, patch, delete] }
  - { apiGroups: [scheduling.k8s.io], resources: [compositepodgroups], verbs: [list, watch, patch] }
  - { apiGroups: [scheduling.k8s.io], resources: [podgroups/status, compositepodgroups/status], verbs: [patch] }
  - { apiGroups: [muster.sh], resources: [placements], verbs: [list, create, delete] }
  - { apiGroups: [muster.sh], resources: [shards], verbs: [list, create, patch, delete] }
  - apiGroups: [kupid.gardener.cloud]
    resources: [clusterpodschedulingpolicies, podschedulingpolicies]
    verbs: [list, watch]
  - { apiGroups: [planner.ciena.io], resources: [scheduletriggers], verbs: [list, watch, patch] }
  - { apiGroups: [planner.ciena.io], resources: [scheduleplans], verbs: [list, watch, create, patch, delete] }
  # To learn whether anything could refuse a binding, and which kinds there are.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations, validatingadmissionpolicies]
    verbs: [list, watch]
  - { apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch] }
  - { apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [get] }
  # What automatic gangs are made for.
  - { apiGroups: [batch], resources: [jobs], verbs: [get, list, watch] }
  - { apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, watch] }
  - { apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get, list, watch] }
  - { apiGroups: [ray.io], resources: [rayclusters], verbs: [get, list, watch] }
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, tfjobs, mpijobs, xgboostjobs, jaxjobs]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh, scheduling.run.ai, scheduling.godel.kubewharf.io]
    resources: [podgroups]
    verbs: [get, list, watch]

{{ include "muster.grant" (dict "to" "dispatcher" "namespace" "muster-system") }}
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create] }
  - { apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [muster], verbs: [get, list, watch, update] }

{{- range dig "plannerNamespaces" (list "muster-system") .Values.config }}
{{ include "muster.grant" (dict "to" "dispatcher" "name" "planners" "namespace" .) }}
  - { apiGroups: [""], resources: [services], verbs: [list, watch] }
{{- end }}

{{- if .Values.certificates.managed }}
{{ include "muster.grant" (dict "to" "certificates" "namespace" "muster-system") }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames:
      - muster-authorities
      - muster-apiserver-tls
      - muster-dispatcher-tls
      - muster-gateway-tls
      - muster-gateway-client-tls
      - muster-shard-tls
    verbs: [get, create, patch]
{{- end }}

{{ include "muster.grant" (dict "to" "unregister") }}
  - { apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [list] }
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    resourceNames: {{ include "muster.apiServices" . }}
    verbs: [delete]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [muster]
    verbs: [get, delete]
