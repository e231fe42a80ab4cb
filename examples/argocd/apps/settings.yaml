apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: settings}
spec:
  project: default
  source: {repoURL: "https://git.example.com/shop/deploy.git", targetRevision: HEAD, path: settings}
  destination: {server: "https://kubernetes.default.svc", namespace: default}
  syncPolicy: {automated: {prune: true}}
