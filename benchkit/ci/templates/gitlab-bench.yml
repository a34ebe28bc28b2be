# Include this file in .gitlab-ci.yml. The first job plans the run, and the second starts the
# planned jobs as a child pipeline, whose status is the verdict. It passes these variables on.
.benchkit:
  stage: test
  inherit: { default: false }
  variables:
    GIT_STRATEGY: empty  # With `none`, a job could find the results of an earlier pipeline.
  rules:
    - if: $BENCHKIT_ENABLED == "false" || $CI_COMMIT_TAG || $BENCH_MODEL
      when: never
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      interruptible: true
    - if: $CI_PIPELINE_SOURCE == "schedule" || $CI_PIPELINE_SOURCE == "web" || $CI_PIPELINE_SOURCE == "api"
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH

benchkit plan:
  extends: .benchkit
  needs: []
  # If this were passed on, it would override the project's variable in the child pipeline.
  variables:
    BENCHKIT_IMAGE: python:3.12-bookworm
  image: $BENCHKIT_IMAGE
  environment: { name: benchkit, action: access }
  timeout: 10 minutes
  script:
    - |
      if [ -z "${CI_MERGE_REQUEST_IID:-}" ]; then
        BASE=$CI_COMMIT_SHA
        if [ -n "${BENCH_PR:-}" ]; then BASE=refs/heads/$CI_DEFAULT_BRANCH; fi
      elif [ "$CI_MERGE_REQUEST_PROJECT_ID" = "$CI_PROJECT_ID" ]; then
        BASE=refs/heads/$CI_MERGE_REQUEST_TARGET_BRANCH_NAME
      else
        BASE=$CI_MERGE_REQUEST_DIFF_BASE_SHA  # A fork has the merge base, but not the target branch.
      fi
      # INCLUDE gitlab-clone.sh
      # nox may first install benchkit with pip, whose output must not end up in the file.
      PIP_QUIET=1 pipx run nox -s plan -- --format gitlab --event > "$out/jobs.yml"
  artifacts: { paths: [benchkit-ci/jobs.yml], expire_in: 1 week }

benchkit:
  extends: .benchkit
  needs: [benchkit plan]
  trigger:
    include:
      - local: <jobs>
      - { artifact: benchkit-ci/jobs.yml, job: benchkit plan }
    strategy: depend
