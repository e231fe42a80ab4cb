apiVersion: v1
kind: ConfigMap
metadata:
  name: web
data:
  CATALOG_URL: http://catalog
  THEME: light
