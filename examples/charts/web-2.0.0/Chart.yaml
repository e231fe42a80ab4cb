apiVersion: v2
name: web
version: 2.0.0
appVersion: "2.0.0"
