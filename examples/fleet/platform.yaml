# A group: every production cluster runs the Apps in platform/, the canary first.
apiVersion: gitops/v1
kind: App
metadata:
  name: platform
spec:
  source: {path: platform}
  clusters: {matchLabels: {tier: prod}}
  channel: stable
  rollout:
    - matchLabels: {ring: canary}
  # A cluster's owners may list more packages of the catalog here.
  extraPackagesFrom: platform/extra-packages
  namespace: platform
---
apiVersion: gitops/v1
kind: Catalog
metadata:
  name: main
spec:
  source: {path: catalog}
  publishTo: {matchLabels: {tier: prod}}
