apiVersion: gitops/v1
kind: Asset
metadata:
  name: docs
spec:
  source: {path: docs}
  include: ["**/*.md"]
  webhooks:
    - {type: mutate, url: "http://127.0.0.1:8099/footer", parameters: {text: Published from Git.}}
    - {type: validate, url: "http://127.0.0.1:8099/check"}
    - {type: metadata, url: "http://127.0.0.1:8099/titles"}
  bucket: {endpoint: "http://127.0.0.1:9000", name: site, prefix: docs/, create: true}
