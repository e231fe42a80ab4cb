# Copy this to .github/workflows/gitops.yml, and replace OWNER/gitops@main with where you keep gitops.
name: gitops
on: [pull_request, merge_group]
permissions:
  contents: read
  pull-requests: write
concurrency:
  group: gitops-${{ github.ref }}
  cancel-in-progress: true
jobs:
  diff:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: OWNER/gitops@main
        with:
          path: .
          fail-on: DanglingReference,InvalidField
