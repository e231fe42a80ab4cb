apiVersion: v1
kind: ConfigMap
metadata:
  name: logs
data:
  level: info
