apiVersion: gitops/v1
kind: Cluster
metadata: {name: eu}
spec: {context: eu}
---
apiVersion: gitops/v1
kind: App
metadata: {name: web}
spec:
  source: {path: apps/web}
  clusters: {}
---
apiVersion: gitops/v1
kind: Asset
metadata: {name: docs}
spec:
  source: {path: docs}
  bucket: {endpoint: "https://s3.example.com", name: docs, prefix: web}
