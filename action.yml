name: gitops diff
description: Comments on a pull request with what it changes in Kubernetes, and what that will break.
inputs:
  path:
    description: The folder of manifests.
    default: .
  base:
    description: >-
      The revision whose merge base to compare with. The default is a pull request's base branch, a merge group's base,
      or the commit before a push.
    default: ""
  rehearse:
    description: Whether to also try the change on a throwaway API server. Add Refused to fail-on to gate on that.
    default: "false"
  cache:
    description: Whether to keep downloads and renders from one run to the next.
    default: "true"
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
        # The job's environment is left alone. On a self-hosted runner, Python finds its library only through this path.
        export LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        "$PYTHON" -I -m venv --clear gitops
        gitops/bin/python -I -m pip install --quiet "$GITHUB_ACTION_PATH"
        printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "$LD_LIBRARY_PATH" "$PWD/gitops/bin/gitops" >gitops/run
        chmod +x gitops/run
    - name: Install programs
      shell: bash
      env:
        SOURCE: ${{ inputs.path }}
        REHEARSE: ${{ inputs.rehearse }}
      run: |
        wanted=()
        for name in helm kustomize; do command -v "$name" >/dev/null || wanted+=("$name"); done
        if [[ $REHEARSE == true ]]; then wanted+=(etcd kube-apiserver); fi
        # The source's gitops.yaml may name a Kubernetes version.
        if [[ -d $SOURCE ]]; then cd -- "$SOURCE"; fi
        if ((${#wanted[@]})); then "$RUNNER_TEMP/gitops/run" tools install "${wanted[@]}"; fi
    - if: inputs.cache == 'true'
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/gitops-cache
        key: gitops-${{ runner.os }}-${{ inputs.path }}-${{ github.sha }}
        restore-keys: gitops-${{ runner.os }}-${{ inputs.path }}-
    - id: diff
      name: Diff
      shell: bash
      env:
        XDG_CACHE_HOME: ${{ runner.temp }}/gitops-cache
        REHEARSE: ${{ inputs.rehearse }}
        SOURCE: ${{ inputs.path }}
        BASE: ${{ inputs.base }}
        FAIL_ON: ${{ inputs.fail-on }}
        # Not `pull_request.base.sha`. That lags behind the branch, so other people's merges would show as this change.
        BASE_BRANCH: ${{ github.base_ref }}
        GROUP_BASE: ${{ github.event.merge_group.base_sha }}
        BEFORE: ${{ github.event.before }}
        DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
      run: |
        # The first push of a branch has only zeros for the commit before it.
        if [[ $BEFORE != *[^0]* ]]; then BEFORE=origin/$DEFAULT_BRANCH; fi
        BASE=${BASE:-${BASE_BRANCH:+origin/$BASE_BRANCH}}
        BASE=${BASE:-${GROUP_BASE:-$BEFORE}}
        code=0 flags=()
        if [[ $REHEARSE == true ]]; then flags+=(--rehearse); fi
        "$RUNNER_TEMP/gitops/run" diff --base="$BASE" --exit-zero --fail-on="$FAIL_ON" -o markdown \
          "${flags[@]}" -- "$SOURCE" >"$RUNNER_TEMP/gitops.md" || code=$?
        cat "$RUNNER_TEMP/gitops.md" >>"$GITHUB_STEP_SUMMARY"
        echo "code=$code" >>"$GITHUB_OUTPUT"
    # GitHub shows a pull request's cache to no other. Under pull_request_target, it would be the base branch's.
    - if: inputs.cache == 'true' && (github.event_name == 'pull_request' || github.event_name == 'push')
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/gitops-cache
        key: gitops-${{ runner.os }}-${{ inputs.path }}-${{ github.sha }}
    - name: Comment
      if: inputs.comment == 'true'
      shell: bash
      env:
        SOURCE: ${{ inputs.path }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: |
        "$RUNNER_TEMP/gitops/run" comment --key="$SOURCE" "$RUNNER_TEMP/gitops.md" ||
          echo "::warning::No comment was posted. A fork's token cannot post one. The diff is in the job summary."
    - name: Verdict
      shell: bash
      env:
        CODE: ${{ steps.diff.outputs.code }}
      run: exit "$CODE"
