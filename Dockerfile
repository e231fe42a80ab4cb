FROM mambaorg/micromamba:2 AS programs
RUN micromamba install --yes --name base --channel conda-forge kubernetes-helm kustomize go-sops cosign

FROM python:3.12-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git git-lfs gnupg openssh-client tini \
    && rm -rf /var/lib/apt/lists/*
COPY --from=programs /opt/conda/bin/helm /opt/conda/bin/kustomize /opt/conda/bin/sops /opt/conda/bin/cosign /usr/local/bin/
COPY pyproject.toml README.md /src/
COPY gitops /src/gitops
RUN pip install --no-cache-dir "/src[all]" && rm -rf /src && useradd --uid 65532 --home-dir /tmp gitops
USER 65532
WORKDIR /tmp
ENV XDG_CACHE_HOME=/tmp/cache
# Git's helpers need a process 1 that reaps them.
ENTRYPOINT ["tini", "--", "gitops"]
