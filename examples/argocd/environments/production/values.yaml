replicas: 3
host: web.production.example.com
