"""The repository that is measured: a namespace per 250 objects, and a file of five objects per service."""

import subprocess
from pathlib import Path

NAMESPACE = """\
apiVersion: v1
kind: Namespace
metadata:
  name: {team}
"""

SERVICE = """\
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {name}
  namespace: {team}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {name}
  namespace: {team}
data:
  LOG_LEVEL: info
  config.ini: |
    [server]
    name = {name}
    workers = 4
---
apiVersion: v1
kind: Secret
metadata:
  name: {name}
  namespace: {team}
stringData:
  token: not-a-real-token-{name}
---
apiVersion: v1
kind: Service
metadata:
  name: {name}
  namespace: {team}
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: {name}
  ports:
    - name: http
      port: 80
      targetPort: http
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {name}
  namespace: {team}
  labels:
    app.kubernetes.io/name: {name}
spec:
  replicas: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: {name}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: {name}
    spec:
      serviceAccountName: {name}
      containers:
        - name: app
          image: example.invalid/{name}:1.0.0
          ports:
            - name: http
              containerPort: 8080
          envFrom:
            - configMapRef:
                name: {name}
          env:
            - name: TOKEN
              valueFrom:
                secretKeyRef:
                  name: {name}
                  key: token
          resources:
            requests:
              cpu: 0.1
              memory: 128Mi
          readinessProbe:
            httpGet:
              path: /healthz
              port: http
"""


def write_workload(root: Path, objects: int) -> None:
    for number in range(objects // 5):
        team, name = f"team-{number // 50:03}", f"svc-{number:05}"
        folder = root / team
        if number % 50 == 0:
            folder.mkdir(parents=True)
            (folder / "namespace.yaml").write_text(NAMESPACE.format(team=team))
        (folder / f"{name}.yaml").write_text(SERVICE.format(team=team, name=name))
    git(root, "init", "-qb", "main")
    git(root, "add", ".")
    git(root, "commit", "-qm", "Add the workload")


def git(root: Path, *arguments: str) -> None:
    settings = ["user.name=bench", "user.email=bench@example.invalid", "gc.auto=0", "maintenance.auto=false"]
    subprocess.run(["git", "-C", root, *(f for s in settings for f in ("-c", s)), *arguments], check=True)
