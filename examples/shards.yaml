# In place of deploy/watcher.yaml, for a large fleet. Change `replicas` and the 3 in --shard together.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gitops
  namespace: gitops-system
spec:
  replicas: 3
  serviceName: gitops
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: gitops}
  template:
    metadata:
      labels: {app: gitops}
    spec:
      serviceAccountName: gitops
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gitops
          image: registry.example.com/gitops:latest
          args: [watch, "https://git.example.com/fleet.git", --project=fleet, --cluster, --shard=$(POD)/3]
          env:
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: scratch, emptyDir: {}}
