from gitops.sources.validation import DNS_LABEL as DNS_LABEL  # FORWARD
