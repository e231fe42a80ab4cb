apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata: {name: web}
spec:
  goTemplate: true
  generators:
    - git:
        repoURL: https://git.example.com/shop/deploy.git
        revision: HEAD
        directories: [{path: "environments/*"}]
  template:
    metadata: {name: "web-{{ .path.basename }}"}
    spec:
      project: default
      sources:
        - repoURL: http://127.0.0.1:8879
          chart: web
          targetRevision: 1.0.0
          helm:
            releaseName: web
            valueFiles: ["$values/{{ .path.path }}/values.yaml"]
        - {repoURL: "https://git.example.com/shop/deploy.git", targetRevision: HEAD, ref: values}
      destination: {server: "https://kubernetes.default.svc", namespace: "{{ .path.basename }}"}
      syncPolicy:
        automated: {prune: true}
        syncOptions: [CreateNamespace=true]
