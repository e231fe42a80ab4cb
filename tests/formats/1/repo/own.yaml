apiVersion: gitops/v1
kind: App
metadata: {name: web}
spec:
  source: {path: apps/web}
---
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData: {password: only-an-example}
