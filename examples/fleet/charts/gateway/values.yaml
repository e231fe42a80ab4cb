region: unknown
replicas: 1
