packages:
  dns:
    channels: {stable: 1.0.0, fast: 1.1.0}
    versions:
      1.0.0: {source: {path: dns/1.0.0}}
      1.1.0: {source: {path: dns/1.1.0}}
  logs:
    versions:
      2.3.0: {source: {path: logs/2.3.0}}
