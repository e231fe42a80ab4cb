replicas: 1
host: web.staging.example.com
