apiVersion: v2
name: web
version: 1.0.0
appVersion: "1.0.0"
