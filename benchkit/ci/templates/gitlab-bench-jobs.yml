# The scripts of the child pipeline. `plan` writes the jobs that extend these, and sets their
# variables. Only the jobs with the environment `benchkit` get the tokens.
workflow:
  rules: [{ when: always }]  # Without rules, a merge request's child pipeline would have no jobs.

stages: [build, measure, publish, approval]

variables:
  BENCHKIT_IMAGE: python:3.12-bookworm  # Debian 12, whose qemu can count instructions

default:
  image: $BENCHKIT_IMAGE

.clone: &clone |
  # INCLUDE gitlab-clone.sh

# The jobs that run a merge request's code start with this. A fork's code gets only the variables
# that are listed below. In this project it also runs as the user `nobody`, who cannot read this
# shell's variables or the GitLab runner's files. The job's token is in no file of the clone, and
# fetches no submodule.
.check-out-head: &check-out-head |
  run_as='' without_token='' is_damaged=''
  if [ "$REQUIRE" = ssh ] && [ "$CI_PROJECT_ID" = "${CI_MERGE_REQUEST_PROJECT_ID:-$CI_PROJECT_ID}" ]; then
    if [ -n "${GITLAB_TOKEN:-}${GITLAB_PUSH_TOKEN:-}${GITLAB_SETTINGS_TOKEN:-}" ]; then
      echo "A fork's code would get a token. Give each GITLAB_…TOKEN the environment scope benchkit." >&2
      exit 1
    fi
    run_as="setpriv --reuid=65534 --regid=65533 --clear-groups --no-new-privs env HOME=$work/home"
    git remote set-url origin "$CI_PROJECT_URL.git"
    git_setting safe.directory "$work/code"
    without_token="env GIT_CONFIG_COUNT=$GIT_CONFIG_COUNT"
    git_setting "url.$CI_REPOSITORY_URL.insteadOf" "$CI_PROJECT_URL.git"
  fi
  unset GITLAB_TOKEN GITLAB_PUSH_TOKEN GITLAB_SETTINGS_TOKEN
  # INCLUDE check-out-head.sh
  if [ -n "$run_as" ]; then
    # INCLUDE gitlab-fork-user.sh
  fi
  # A fork's files are read with the fork's own rights, and only plain files are handed on.
  hand_on() {
    if [ -z "$run_as" ]; then mv "$1/$2" "$out"; return; fi
    env -i "PATH=$PATH" $run_as tar -C "$1" -cf - "$2" | tar -C "$out" --no-same-owner --no-same-permissions -xf - "$2" || is_damaged=yes
    find "$out" ! -type f ! -type d -delete
    [ -z "$is_damaged" ]
  }

.build:
  stage: build
  timeout: 60 minutes
  script:
    - *clone
    - *check-out-head
    - |
      # INCLUDE build.sh
      hand_on . bundles
  artifacts: { paths: [benchkit-ci/bundles], expire_in: 3 days }

# This job runs the base commit's code. From the merge request it takes only the built bundle.
.bench:
  stage: measure
  environment: { name: benchkit-boards, action: access }
  script:
    - *clone
    - |
      mv "$out/bundles" "$work"
      upload() { if [ -d results ]; then cp -R results "$out"; fi; }
      # INCLUDE board.sh
  artifacts: { paths: [benchkit-ci/results], when: always }

# This job builds and measures with no board.
.hosted:
  stage: measure
  script:
    - *clone
    - *check-out-head
    - |
      if [ "$HOW" = emulated ] && ! command -v qemu-aarch64 > /dev/null && [ "$(id -u)" = 0 ] && command -v apt-get > /dev/null; then
        apt-get update -qq && apt-get install -qq --no-install-recommends qemu-user libc6-arm64-cross libc6-armhf-cross libc6-riscv64-cross
      fi
      measure() {
        set -- $run_as pipx run nox -s "$@"
        # INCLUDE without-secrets.sh
      }
      # INCLUDE hosted.sh
      hand_on "$work" hosted
      exit "$status"
  artifacts: { paths: [benchkit-ci/hosted], when: always }

.publish:
  stage: publish
  when: always
  timeout: 30 minutes
  environment: { name: benchkit, action: access }
  artifacts:
    paths: [benchkit-ci/report]
    reports: { junit: benchkit-ci/report/junit.xml }
    when: always

# The results of hosted jobs get their own folder, where they overwrite no board's file.
.gather: &gather |
  results=$work/results
  mkdir -p "$out/results" "$out/hosted" "$out/report"
  mv "$out/results" "$results"
  mv "$out/hosted" "$results"
  set -- --junit "$out/report/junit.xml"
  show() { if [ -f comment.md ]; then cp comment.md "$out/report" && cat comment.md; fi; }

# This job adds one result to the data branch, and compares a board's with the history.
.record:
  extends: .publish
  script:
    - *clone
    - *gather
    - |
      if [ -n "${GITLAB_PUSH_TOKEN:-}" ]; then
        git remote set-url --push origin "$CI_PROJECT_URL.git"
        # shellcheck disable=SC2016
        git config "credential.$CI_SERVER_URL.helper" '!f() { echo username=benchkit; echo "password=$GITLAB_PUSH_TOKEN"; }; f'
      else
        echo "There is no GITLAB_PUSH_TOKEN, so the push works only if job tokens may push." >&2
      fi
      status=0
      pipx run nox -s append -- --results "$results" --push || status=$?
      if [ "$HOW" = board ]; then
        pipx run nox -s compare -- --results "$results" --base HEAD --expect "$TARGET" --out comment.md "$@" || status=$?
      fi
      show
      exit "$status"

.verdict:
  extends: .publish
  script:
    - *clone
    - *gather
    - |
      TARGETS=$EXPECT
      # INCLUDE verdict.sh
      show
      if [ -n "$PR" ] && [ -f comment.md ]; then
        pipx run nox -s comment -- --pr "$PR" --update --artifact "$out/report"
      fi
      exit "$status"

# This job keeps a fork's own pipeline from passing before the boards have measured it.
.approval:
  stage: approval
  when: manual
  allow_failure: false
  dependencies: []
  script:
    - echo "To measure this on the boards, a maintainer runs the project's pipeline with BENCH_PR=$PR and BENCH_SHA=$HEAD."

.note:
  stage: publish
  script:
    - 'echo "Not measured: $NOTE."'
