apiVersion: v1
kind: ConfigMap
metadata:
  name: dns
data:
  cache: "30"
