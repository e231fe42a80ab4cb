apiVersion: gitops/v1
kind: Cluster
metadata:
  name: canary
  labels: {tier: prod, ring: canary}
spec:
  context: canary
  values: {region: eu-west-1, replicas: 1}
---
apiVersion: gitops/v1
kind: Cluster
metadata:
  name: prod-eu
  labels: {tier: prod}
spec:
  context: prod-eu
  values: {region: eu-west-1, replicas: 3}
---
apiVersion: gitops/v1
kind: Cluster
metadata:
  name: prod-us
  labels: {tier: prod}
spec:
  context: prod-us
  values: {region: us-east-1, replicas: 3}
