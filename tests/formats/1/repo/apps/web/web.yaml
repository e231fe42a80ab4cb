apiVersion: v1
kind: ConfigMap
metadata: {name: web}
data: {theme: light}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: migrate
  annotations: {argocd.argoproj.io/hook: PreSync}
