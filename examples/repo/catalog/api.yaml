apiVersion: v1
kind: Secret
metadata:
  name: database
stringData:
  username: catalog
  password: only-an-example
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: catalog
  annotations:
    # Nothing in the pod names the price list, so this dependency has to be declared.
    gitops/depends-on: PriceList.shop.example.com/shop/europe
spec:
  replicas: 2
  selector:
    matchLabels: {app: catalog}
  template:
    metadata:
      labels: {app: catalog}
    spec:
      containers:
        - name: app
          image: registry.example.com/shop/catalog:2.1
          ports:
            - {name: http, containerPort: 8080}
          env:
            - name: DATABASE_PASSWORD
              valueFrom:
                secretKeyRef: {name: database, key: password}
          volumeMounts:
            - {name: tax-rates, mountPath: /etc/tax}
      volumes:
        - name: tax-rates
          configMap: {name: tax-rates}
---
apiVersion: v1
kind: Service
metadata:
  name: catalog
spec:
  selector: {app: catalog}
  ports:
    - {name: http, port: 80, targetPort: http}
