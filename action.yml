name: gitops diff
description: Comments on a pull request with what it changes in Kubernetes, and what that will break.
inputs:
  path:
    description: The folder of manifests.
    default: .
  base:
    description: The revision whose merge base to compare with.
    default: ${{ github.event.pull_request.base.sha }}
  fail-on:
    description: Reasons that fail the job, separated by commas, such as delete,DanglingReference.
    default: ""
  comment:
    description: Whether to keep a comment on the pull request. The job summary is always written.
    default: "true"
  token:
    description: A token that may write pull-request comments.
    default: ${{ github.token }}
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.12"
        update-environment: false
    # Away from the checkout, and isolated, so that Python imports nothing from the pull request.
    - name: Install
      shell: bash
      working-directory: ${{ runner.temp }}
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -I -m venv gitops
        gitops/bin/python -I -m pip install --quiet "$GITHUB_ACTION_PATH"
    - id: diff
      name: Diff
      shell: bash
      env:
        SOURCE: ${{ inputs.path }}
        BASE: ${{ inputs.base }}
        FAIL_ON: ${{ inputs.fail-on }}
      run: |
        code=0
        "$RUNNER_TEMP/gitops/bin/gitops" diff --base="$BASE" --exit-zero --fail-on="$FAIL_ON" -o markdown \
          -- "$SOURCE" >"$RUNNER_TEMP/gitops.md" || code=$?
        cat "$RUNNER_TEMP/gitops.md" >>"$GITHUB_STEP_SUMMARY"
        echo "code=$code" >>"$GITHUB_OUTPUT"
    - name: Comment
      if: inputs.comment == 'true'
      shell: bash
      env:
        SOURCE: ${{ inputs.path }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: |
        "$RUNNER_TEMP/gitops/bin/gitops" comment --key="$SOURCE" "$RUNNER_TEMP/gitops.md" ||
          echo "::warning::No comment was posted. A fork's token cannot post one. The diff is in the job summary."
    - name: Verdict
      shell: bash
      env:
        CODE: ${{ steps.diff.outputs.code }}
      run: exit "$CODE"
