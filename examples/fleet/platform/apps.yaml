apiVersion: gitops/v1
kind: App
metadata:
  name: dns
spec:
  source:
    package: {catalog: main, name: dns}
  namespace: platform
---
apiVersion: gitops/v1
kind: App
metadata:
  name: gateway
spec:
  source: {path: charts/gateway}
  namespace: platform
  dependsOn: [dns]
  values:
    region: ${cluster.values.region}
    replicas: ${cluster.values.replicas}
