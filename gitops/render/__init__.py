"""Renders Helm charts, kustomizations, Jsonnet and SOPS files. Each program sees only a copy of its inputs."""
