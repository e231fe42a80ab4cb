"""A Kubernetes cluster, spoken to in plain JSON over urllib3."""
