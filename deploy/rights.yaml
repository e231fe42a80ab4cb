apiVersion: v1
kind: Namespace
metadata:
  name: gitops-system
  annotations:
    gitops/prune: keep
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gitops
  namespace: gitops-system
---
# The record, the lock and Events.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gitops
  namespace: gitops-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, create, update, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gitops
  namespace: gitops-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gitops}
subjects:
  - {kind: ServiceAccount, name: gitops, namespace: gitops-system}
---
# What it manages. As it stands, this amounts to cluster-admin: narrow the second rule to the kinds in your repository,
# and drop the third if that has no RBAC in it. The first lets it see what a delete would take with it.
# Keep Secrets in both if it deploys charts: their Helm releases are stored in Secrets.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gitops
rules:
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [get, list, watch]
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, clusterroles]
    verbs: [bind, escalate]
  # For Apps with a serviceAccount.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [impersonate]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gitops
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gitops}
subjects:
  - {kind: ServiceAccount, name: gitops, namespace: gitops-system}
