FROM python:3.12-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git openssh-client tini \
    && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml README.md /src/
COPY gitops /src/gitops
RUN pip install --no-cache-dir "/src[all]" && rm -rf /src && useradd --uid 65532 --home-dir /tmp gitops
USER 65532
WORKDIR /tmp
ENV XDG_CACHE_HOME=/tmp/cache
# Git's helpers need a process 1 that reaps them.
ENTRYPOINT ["tini", "--", "gitops"]
