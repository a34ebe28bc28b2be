"""The generated GitLab pipeline, run with the variables that GitLab documents."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from benchkit.ci.gitlab_forks import BLOCKED, FORK_SETTING
from benchkit.ci.pipelines import write_pipelines
from benchkit.ci.plan import plan_jobs
from benchkit.common.errors import BenchkitError, InputError
from tests.support.ci_project import BOARDS, ci_project
from tests.support.gitlab import FakeGitLab
from tests.support.tools import require

NATIVE = '[[native]]\ntarget = "local"\nqueue = "arm"\n'
MERGE_REQUEST = {
    "CI_PIPELINE_SOURCE": "merge_request_event",
    "CI_MERGE_REQUEST_IID": "7",
    "CI_MERGE_REQUEST_PROJECT_ID": "1",
    "CI_MERGE_REQUEST_SOURCE_PROJECT_ID": "1",
    "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main",
}
BY_HAND = {"CI_PIPELINE_SOURCE": "web", "CI_COMMIT_BRANCH": "forks", "BENCH_PR": "7"}


def extended(job, templates):
    return (extended(templates[job["extends"]], templates) if "extends" in job else {}) | job


def script_of(job, root):
    """Return a job's script, with the container's own folders moved below `root`."""
    script = "\n".join([*job.get("before_script", ()), *job["script"]])
    script = re.sub(r" /(cache|certs|run/|scripts-|logs-)", rf" {root}/\1", script)
    assert not re.search(r"(deny|test -w).* /(?!" + re.escape(str(root)[1:]) + ")", script)
    return script


class Pipelines:
    """A stand-in for GitLab and its runners, which runs the generated jobs on the host."""

    def __init__(self, project, api, folder):
        self.project, self.api, self.folder = project, api, folder
        self.scoped = {"GITLAB_TOKEN": "secret"}  # the variables of the environment `benchkit`
        url = project.remote.root.as_uri()
        self.variables = api.environment | {
            "CI_REPOSITORY_URL": url,
            "CI_PROJECT_URL": url.removesuffix(".git"),
            "CI_SERVER_URL": api.url,
            "CI_PROJECT_ID": "1",
            "CI_DEFAULT_BRANCH": "main",
            "CI_COMMIT_REF_PROTECTED": "false",
            "CI_JOB_TOKEN": "job",
            "DOCKER_HOST": "",
            BLOCKED: "1",
        }

    def read(self, name):
        return yaml.safe_load((self.project.checkout.root / ".gitlab" / name).read_text())

    def run(self, **variables):
        """Return the state of each job of the child pipeline."""
        self.artifacts, parent = {}, self.read("bench.yml")
        plan = extended(parent["benchkit plan"], parent)
        assert self._run("plan", plan, variables, []) == "passed"
        planned = yaml.safe_load((self.artifacts["plan"] / "benchkit-ci/jobs.yml").read_text())
        templates, states = self.read("bench-jobs.yml"), {}
        self.jobs = {name: extended(job, templates) for name, job in planned.items()}
        for stage in templates["stages"]:
            for name, job in (each for each in self.jobs.items() if each[1]["stage"] == stage):
                earlier = [states[each] for each in job.get("needs", states)]
                if job.get("when") != "always" and set(earlier) - {"passed"}:
                    states[name] = "skipped"
                elif job.get("when") == "manual":
                    states[name] = "passed" if job["allow_failure"] else "blocked"
                else:
                    sources = job.get("dependencies", job.get("needs", ()))
                    states[name] = self._run(name, job, variables, sources)
        return states

    def _run(self, name, job, variables, sources):
        root, kept = (Path(tempfile.mkdtemp(dir=self.folder)) for _ in range(2))
        (folder := root / "builds/project").mkdir(parents=True)
        for each in filter(None, map(self.artifacts.get, sources)):
            shutil.copytree(each, folder, dirs_exist_ok=True)
        own = {"CI_PROJECT_DIR": str(folder), "CI_BUILDS_DIR": str(folder.parent)}
        own |= self.scoped if job.get("environment", {}).get("name") == "benchkit" else {}
        environment = os.environ | self.project.environment | self.variables | variables | own
        command = ["bash", "-eo", "pipefail", "-c", script_of(job, root)]
        done = subprocess.run(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL)
        artifacts = job.get("artifacts", {})
        if not done.returncode or artifacts.get("when") == "always":
            for path in (each for each in artifacts.get("paths", ()) if (folder / each).exists()):
                (kept / path).parent.mkdir(exist_ok=True)
                shutil.move(folder / path, kept / path)
        self.artifacts[name] = kept
        return "failed" if done.returncode else "passed"


@pytest.fixture
def project(checkout, remote, tmp_path, monkeypatch):
    monkeypatch.chdir(checkout.root)
    with ci_project(checkout, remote, tmp_path, BOARDS[:1]) as project:
        yield project


@pytest.fixture
def gitlab(project, tmp_path):
    fleet = project.checkout.root / "manifests/fleet.toml"
    fleet.write_text(fleet.read_text() + NATIVE)
    write_pipelines("gitlab", None, None)
    project.checkout.commit()
    project.checkout.git("push", "-q", "origin", "main")
    # A test may not be root, so these only record what they are asked to do.
    log = f"echo \"$*\" >> '{project.tools}/users'"
    setpriv = f'{log}; shift 4; [ "$3" != test ] && exec "$@"'
    for name, script in {"chown": log, "chgrp": log, "setpriv": setpriv}.items():
        (project.tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (project.tools / name).chmod(0o755)
    with closing(FakeGitLab()) as api:
        yield Pipelines(project, api, tmp_path)


def test_a_slower_merge_request_fails_and_gets_one_comment(project, gitlab):
    head = project.push(content="2.0")
    # A project's own variable must not replace one of the jobs'.
    states = gitlab.run(**MERGE_REQUEST, CI_COMMIT_SHA=head, TARGET="theirs")
    assert [name for name, state in states.items() if state != "passed"] == ["verdict"]
    (note,) = gitlab.api.notes
    assert "🔴 2 speed regressions on 2 boards" in note["body"]
    assert (
        b"<failure" in (gitlab.artifacts["verdict"] / "benchkit-ci/report/junit.xml").read_bytes()
    )
    tags = {name: job.get("tags") for name, job in gitlab.jobs.items() if "tags" in job}
    assert tags == {"bench cortex-a55": ["cortex-a55"], "native local": ["arm"]}
    with_token = {each["words"][1] for each in project.calls() if "GITLAB_TOKEN" in each["env"]}
    assert (with_token, project.recorded()) == ({"plan", "compare", "comment"}, [])


def test_a_fork_reaches_a_board_only_by_its_approved_hash(project, gitlab):
    head, base = project.push(), project.remote.git("rev-parse", "main")
    in_fork = {"CI_PROJECT_ID": "2", "CI_MERGE_REQUEST_SOURCE_PROJECT_ID": "2"}
    in_fork |= {"CI_MERGE_REQUEST_DIFF_BASE_SHA": base, "CI_COMMIT_SHA": head}
    scoped, gitlab.scoped = gitlab.scoped, {}
    assert gitlab.run(**MERGE_REQUEST | in_fork) == {
        "native local": "passed",
        "verdict": "passed",
        "boards need approval": "blocked",
    }
    gitlab.scoped = scoped
    gitlab.api.request |= {"sha": head, "source_project_id": 2}
    approval = BY_HAND | {"BENCH_SHA": head, "CI_COMMIT_SHA": base, "HF_TOKEN": "hunter2"}
    assert set(gitlab.run(**approval).values()) == {"passed"}
    assert "--require-ssh" in project.calls("pipx", "bench")[0]["words"]
    for call in (*project.calls("pipx", "build"), *project.calls("pipx", "ab")):
        assert not {"HF_TOKEN", "CI_JOB_TOKEN", "CI_REPOSITORY_URL"} & set(call["env"])
    assert "🟢" in gitlab.api.notes[0]["body"]
    as_nobody = re.findall(r"--reuid=65534 .* -s (\w+)", (project.tools / "users").read_text())
    assert as_nobody == ["build", "build", "ab"]

    # Without the environment scope, the token would be in every job.
    before = len(project.calls("pipx", "build"))
    assert gitlab.run(**approval, GITLAB_TOKEN="secret")["verdict"] == "failed"
    (project.tools / "setpriv").write_text("#!/bin/sh\nexit 1\n")  # as for a user who is not root
    assert gitlab.run(**approval)["verdict"] == "failed"
    assert len(project.calls("pipx", "build")) == before


def test_a_nightly_run_is_recorded(project, gitlab):
    main = project.remote.git("rev-parse", "main")
    gitlab.scoped = {"GITLAB_PUSH_TOKEN": "push", "GITLAB_SETTINGS_TOKEN": "secret"}
    on_main = {"CI_COMMIT_BRANCH": "main", "CI_COMMIT_SHA": main, "CI_COMMIT_REF_PROTECTED": "true"}
    states = gitlab.run(CI_PIPELINE_SOURCE="schedule", **on_main)
    assert (set(states.values()), project.recorded()) == ({"passed"}, ["cortex-a55"])
    assert len(project.calls("pipx", "hwbench")) == 1


@pytest.fixture
def plan(gitlab, monkeypatch, capsys):
    def planned_jobs(**variables):
        with monkeypatch.context() as patch:
            for name, value in (gitlab.variables | gitlab.scoped | variables).items():
                patch.setenv(name, value)
            capsys.readouterr()
            plan_jobs("gitlab", None, True, hosted=True)
        return list(json.loads(capsys.readouterr().out))

    return planned_jobs


def test_what_plan_refuses_and_skips(project, gitlab, plan):
    head = project.push()
    gitlab.api.request |= {"sha": head, "source_project_id": 2}
    for variables, said in [
        (BY_HAND, "is not approved"),
        (BY_HAND | {"BENCH_SHA": head[:12]}, "is not approved"),
        (BY_HAND | {"BENCH_SHA": head, "CI_COMMIT_REF_PROTECTED": "true"}, "not protected"),
        (MERGE_REQUEST | {"CI_MERGE_REQUEST_SOURCE_PROJECT_ID": "2"}, "running in this project"),
    ]:
        with pytest.raises(InputError, match=said):
            plan(**variables)
    docs = project.push("docs/a.txt", branch="docs")
    assert plan(**MERGE_REQUEST, CI_COMMIT_SHA=docs) == ["not measured"]
    merged = {"CI_COMMIT_SHA": docs, "CI_MERGE_REQUEST_SOURCE_BRANCH_SHA": head}
    assert "verdict" in plan(**MERGE_REQUEST, **merged)
    assert plan(CI_PIPELINE_SOURCE="schedule", CI_COMMIT_BRANCH="other")[-1] == "verdict"


def test_no_board_and_no_token_is_used_until_forks_pipelines_are_blocked(project, gitlab, plan):
    api, request = gitlab.api, MERGE_REQUEST | {"CI_COMMIT_SHA": project.push()}
    push = {"CI_PIPELINE_SOURCE": "push", "CI_COMMIT_BRANCH": "main"}
    setup = push | {"CI_COMMIT_REF_PROTECTED": "true", "GITLAB_SETTINGS_TOKEN": "secret"}
    for variables in (push, request, request | {"GITLAB_TOKEN": ""}):
        for recorded in ("", "2"):
            with pytest.raises(InputError, match="uses no board and no GITLAB_TOKEN"):
                plan(**variables | {BLOCKED: recorded})
    with pytest.raises(InputError, match="not protected can read"):
        plan(**setup | {"CI_COMMIT_REF_PROTECTED": "false"})

    # The token has expired, may only read, or has too low a role to see the setting.
    expired, allowed = (401, {}, {"message": "expired"}), (200, {}, {FORK_SETTING: True})
    for api.refusals in ([expired], [allowed, (403, {}, {})], [(200, {}, {})] * 2):
        with pytest.raises(BenchkitError, match="role Maintainer"):
            plan(**setup | {BLOCKED: ""})
    assert api.variables == {}
    for api.variables in ({}, {BLOCKED: "2"}):
        api.project[FORK_SETTING] = True
        assert plan(**setup | {BLOCKED: ""} | api.variables) == ["not measured"]
        assert (api.project[FORK_SETTING], api.variables) == (False, {BLOCKED: "1"})

    api.project[FORK_SETTING] = True  # Somebody has turned it on again.
    assert (plan(**setup), api.project[FORK_SETTING]) == (["not measured"], False)
    api.refusals = [expired]
    assert plan(**setup) == ["not measured"]
    project.checkout.write("manifests/fleet.toml", NATIVE)
    assert "verdict" in plan(**request | {BLOCKED: "", "GITLAB_TOKEN": ""})
    with pytest.raises(InputError, match="uses no board and no GITLAB_TOKEN"):
        plan(**request | {BLOCKED: ""})


def test_the_job_token_fetches_no_submodule_of_a_fork(project, gitlab):
    # Only the address with the token leads to a repository here, as for a private project.
    url = "file:///nonexistent/project"
    gitlab.variables |= {"CI_PROJECT_URL": url, "GIT_ALLOW_PROTOCOL": "file"}
    project.push()
    git, base = project.checkout.git, project.remote.git("rev-parse", "main")
    git("checkout", "-q", "change")
    project.checkout.write(".gitmodules", f'[submodule "s"]\npath = s\nurl = {url}.git/.\n')
    git("update-index", "--add", "--cacheinfo", f"160000,{base},s")
    git("add", ".gitmodules")
    git("commit", "-qm", "A submodule")
    git("push", "-q", "origin", "change")
    gitlab.api.request |= {"sha": (head := git("rev-parse", "HEAD")), "source_project_id": 2}
    states = gitlab.run(**BY_HAND, BENCH_SHA=head, CI_COMMIT_SHA=base)
    assert (states["build cortex-a55"], project.calls("pipx", "build")) == ("failed", [])


# A build that keeps a copy of each file that it can read, and links to the secret one.
CURIOUS_BUILD = """#!/bin/sh
mkdir -p bundles/head
{ id -u; env; cat "$SSL_CERT_FILE" ROOT/builds/*.tmp/* ROOT/cache/* ROOT/*/scripts-1-2/*; } > bundles/head/seen
echo changed >> ROOT/builds/project.tmp/gitlab_runner_env
ln -sf ROOT/builds/project.tmp/BOARD_KEY bundles/head/link
"""  # noqa: E501


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root can change users")
def test_a_forks_build_can_read_none_of_the_gitlab_runners_files(project, gitlab):
    require("setpriv", "util-linux")
    head, base = project.push(), project.remote.git("rev-parse", "main")
    job = gitlab.read("bench-jobs.yml")[".build"]
    # pytest's own folder is closed to other users, which would hide the files by itself.
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        (root := Path(name)).chmod(0o755)
        secret = f"export SECRET=hunter2\n{script_of(job, root)}"
        files = {"builds/project.tmp/BOARD_KEY": "hunter2", "cache/a": "hunter2"}
        files |= {"builds/project.tmp/CA": "authority", "builds/project.tmp/gitlab_runner_env": ""}
        files |= {"builds/project/a": "", "k8s/scripts-1-2/step_script": secret}
        for each, text in (files | {"bin/pipx": CURIOUS_BUILD.replace("ROOT", name)}).items():
            (path := root / each).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            for shared in (path, path.parent, path.parent.parent):
                shared.chmod(0o755 if shared in (root, root / "bin") else 0o777)
        variables = gitlab.variables | {"PATH": f"{root}/bin:/usr/bin:/bin", "HOME": name}
        variables |= {"CI_BUILDS_DIR": f"{root}/builds", "CI_PROJECT_DIR": f"{root}/builds/project"}
        variables |= {"SSL_CERT_FILE": f"{root}/builds/project.tmp/CA", "TARGET": "t"}
        variables |= {"REQUIRE": "ssh", "HEAD": head, "BASE": base, "KIND": "pr", "MANIFEST": "m"}

        def build(**more):
            command = ["bash", "-eo", "pipefail", root / "k8s/scripts-1-2/step_script"]
            return subprocess.run(command, env=variables | more, capture_output=True, text=True)

        done, out = build(), root / "builds/project/benchkit-ci/bundles/head"
        assert (done.returncode, [each.name for each in out.iterdir()]) == (0, ["seen"]), done
        seen = (out / "seen").read_text()
        assert (seen[:6], "authority" in seen, "hunter2" in seen) == ("65534\n", True, False)
        assert not (root / "builds/project.tmp/gitlab_runner_env").read_text()
        assert (root / "builds").stat().st_mode & 0o777 == 0o707  # Other users keep their rights.
        assert "could use Docker" in build(DOCKER_HOST=f"unix://{root}/none").stderr
        (root / "bin").chmod(0o777)
        done = build()
        assert (done.returncode, "which is in PATH" in done.stderr) == (1, True)


def test_the_projects_own_image_reaches_every_job(gitlab):
    # The variables of a trigger job override the project's in the child pipeline.
    parent, child = gitlab.read("bench.yml"), gitlab.read("bench-jobs.yml")
    assert "BENCHKIT_IMAGE" not in extended(parent["benchkit"], parent)["variables"]
    default = parent["benchkit plan"]["variables"]["BENCHKIT_IMAGE"]
    assert child["variables"] == {"BENCHKIT_IMAGE": default}


def test_the_scripts_pass_shellcheck(gitlab):
    jobs = (gitlab.read("bench.yml") | gitlab.read("bench-jobs.yml")).values()
    scripts = ["\n".join(job["script"]) for job in jobs if type(job) is dict and "script" in job]
    paths = [
        gitlab.project.checkout.write(f"{n}.sh", f"#!/bin/sh -e\n{each}")
        for n, each in enumerate(scripts)
    ]
    assert len(paths) == 8
    command = [require("shellcheck", "shellcheck"), "-Swarning", *paths]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_gpu_job_measures_and_profiles_one_model(project, tmp_path):
    write_pipelines("gitlab", None, None, cuda=True)
    assert "local: .gitlab/gpu.yml" in Path(".gitlab-ci.yml").read_text()
    (job,) = yaml.safe_load(Path(".gitlab/gpu.yml").read_text()).values()
    given = {"BENCH_MODEL": "https://models.invalid/net.onnx", "BENCH_PROFILE": "nsys"}
    script = "\n".join([*job["before_script"], *job["script"]])
    environment = os.environ | project.environment | job["variables"] | given
    subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=environment, check=True)
    plan, bench, profile = (each["words"] for each in project.calls())
    assert "--target=jetson-orin-nx" in bench
    assert "--tool=nsys" in profile
    assert "invalid" not in str([plan, bench, profile])


def test_a_model_set_gets_a_job_for_each_machine_and_one_report(project):
    variants = [{"device": "cpu", "id": "smollm2-135m-q8_0", "fileSizeMb": 145}]
    runners = [{"id": name, "memoryMb": 8000} for name in ("pi", "x86")]
    models = [{"alias": "small", "variants": variants}]
    document = {"schemaVersion": 1, "id": "set", "runners": runners, "models": models}
    project.checkout.write("set.json", json.dumps(document))
    write_pipelines("gitlab", None, None, "set.json")
    jobs = yaml.safe_load(Path(".gitlab/engines.yml").read_text())
    measuring = [jobs[name] for name in jobs["engines report"]["dependencies"]]
    assert [each["tags"] for each in measuring] == [["pi"], ["x86"]]
    assert "--runner-label pi --target local --model smollm2" in measuring[0]["script"][0]


def test_a_users_own_pipeline_is_left_alone(project, capsys):
    own = project.checkout.write(".gitlab-ci.yml", "mine: {script: make}\n")
    write_pipelines("gitlab", "ci", None)
    assert own.read_text() == "mine: {script: make}\n"
    assert "Add `- local: ci/bench.yml` to its `include`." in capsys.readouterr().out
    assert "local: ci/bench-jobs.yml" in Path("ci/bench.yml").read_text()
