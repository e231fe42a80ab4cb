from gitops.sources.yaml_reader import read_plain as read_plain  # FORWARD
