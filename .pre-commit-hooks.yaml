- id: gitops-diff
  name: gitops diff
  description: Rejects a commit whose manifests do not load, have an invalid field, or break a reference.
  language: python
  entry: gitops diff --staged
  args: ["--fail-on", "DanglingReference,InvalidField"]
  # A removed file is not passed to a hook, and is the likeliest way to break a reference.
  always_run: true
  pass_filenames: false
  require_serial: true
