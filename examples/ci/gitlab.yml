# Add this job to .gitlab-ci.yml, and set two CI/CD variables:
#   GITOPS_PACKAGE  what pip installs, such as git+https://git.example.com/tools/gitops.git
#   GITLAB_TOKEN    a project access token with the role Reporter and the scope api
gitops-diff:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    FAIL_ON: DanglingReference,InvalidField
  cache:
    key: gitops-$CI_MERGE_REQUEST_IID
    paths: [.gitops-cache/]
    when: always
  before_script:
    - (cd / && python -I -m pip install --quiet "$GITOPS_PACKAGE")
    - for name in helm kustomize; do command -v "$name" >/dev/null || gitops tools install "$name"; done
  script:
    # GitLab caches only what is in the checkout, where the merge request could have committed a cache of its own.
    - if [ -n "$(git ls-files .gitops-cache)" ]; then rm -rf .gitops-cache; fi
    - export XDG_CACHE_HOME="$PWD/.gitops-cache"
    - code=0
    # In a fork's pipeline, origin is the fork. The first variable is set only if HEAD is the merged result.
    - base="${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}"
    - gitops diff --ref=HEAD --base="$base" --exit-zero --fail-on="$FAIL_ON"
      -o markdown >/tmp/gitops.$$.md || code=$?
    # The merge request could hold a link of this name, to a file outside the checkout.
    - rm -rf gitops.md && mv /tmp/gitops.$$.md gitops.md
    - gitops comment gitops.md || echo "No comment was posted. The diff is in the job's artifact."
    - exit "$code"
  artifacts:
    when: always
    expose_as: gitops diff
    paths: [gitops.md]
