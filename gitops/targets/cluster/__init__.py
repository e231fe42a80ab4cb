"""The Kubernetes target, with its own thin client: plain JSON over urllib3."""
