"""Charts, kustomizations and encrypted files, by the real programs. They see only copies of their inputs."""
