apiVersion: gitops/v1
kind: Cluster
metadata: {name: canary, labels: {ring: canary}}
spec: {context: canary, values: {approval: automatic}}
---
apiVersion: gitops/v1
kind: Cluster
metadata: {name: prod, labels: {ring: prod}}
spec: {context: prod, values: {approval: manual}}
---
apiVersion: gitops/v1
kind: App
metadata: {name: web}
spec:
  source: {path: web}
  createNamespace: true
  clusters: {}
  rollout: {steps: [{matchLabels: {ring: canary}}], soak: 2s}
  approval: ${cluster.values.approval}
