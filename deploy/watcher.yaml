# Set the image, which the Dockerfile builds, and the repository's URL and project.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gitops
  namespace: gitops-system
spec:
  replicas: 2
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
          args:
            - watch
            - https://git.example.com/shop.git
            - --project=shop
            - --cluster
            - --listen=0.0.0.0:8080
            - --output=json
          env:
            - name: GITOPS_WEBHOOK_SECRET
              valueFrom:
                secretKeyRef: {name: gitops, key: webhook-secret, optional: true}
            - name: SOPS_AGE_KEY
              valueFrom:
                secretKeyRef: {name: gitops, key: sops-age-key, optional: true}
            - name: GITOPS_PAGE_TOKEN
              valueFrom:
                secretKeyRef: {name: gitops, key: page-token, optional: true}
            - name: GIT_CONFIG_COUNT
              value: "1"
            - name: GIT_CONFIG_KEY_0
              value: credential.helper
            - name: GIT_CONFIG_VALUE_0
              value: store --file /etc/gitops/git-credentials
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /readyz, port: http}
          resources:
            requests: {cpu: 50m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            - {name: credentials, mountPath: /etc/gitops, readOnly: true}
      volumes:
        - {name: scratch, emptyDir: {}}
        - name: credentials
          secret: {secretName: gitops, optional: true}
---
apiVersion: v1
kind: Service
metadata:
  name: gitops
  namespace: gitops-system
spec:
  selector: {app: gitops}
  ports:
    - {name: http, port: 80, targetPort: http}
