replicas: 1
host: localhost
