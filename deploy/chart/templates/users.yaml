# What Kubernetes' own view, edit and admin roles gain. Each includes the one before.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster-view
  labels: { rbac.authorization.k8s.io/aggregate-to-view: "true" }
rules:
  - { apiGroups: [scheduling.k8s.io], resources: [workloads, podgroups, compositepodgroups], verbs: [get, list, watch] }
  - { apiGroups: [planner.ciena.io], resources: [scheduletriggers, scheduleplans], verbs: [get, list, watch] }
  - { apiGroups: [kupid.gardener.cloud], resources: [podschedulingpolicies], verbs: [get, list, watch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster-edit
  labels: { rbac.authorization.k8s.io/aggregate-to-edit: "true" }
rules:
  - apiGroups: [scheduling.k8s.io]
    resources: [workloads, podgroups, compositepodgroups]
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [planner.ciena.io]
    resources: [scheduletriggers, scheduleplans]
    verbs: [create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster-admin
  labels: { rbac.authorization.k8s.io/aggregate-to-admin: "true" }
rules:
  - apiGroups: [kupid.gardener.cloud]
    resources: [podschedulingpolicies]
    verbs: [create, update, patch, delete, deletecollection]
---
# Bind it to whatever runs `muster backup`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster-backup
rules:
  - { apiGroups: [muster.sh], resources: [backups], verbs: [list] }
