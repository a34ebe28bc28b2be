import contextlib
import json
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
TINY = '[[bench]]\nkind = "matmul"\nshapes = ["13,17,19"]\n'
TINY_TIME = "matmul.13x17x19.evaltime.f32"


def git(folder, *arguments):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    command = ["git", *identity, *map(str, arguments)]
    return subprocess.run(
        command, cwd=folder, check=True, capture_output=True, text=True
    ).stdout.strip()


def run_task(name, /, **options):
    """Run a task in this process, in the working folder, and return its exit status."""
    from invoke import Context, Exit

    from benchkit.tasks import namespace

    try:
        namespace[name](Context(), **options)
    except Exit as ending:
        return ending.code
    return 0


@dataclass
class Checkout:
    """A user's repository, with a suite of one small matmul."""

    root: Path

    @classmethod
    def create(cls, root):
        checkout = cls(root)
        checkout.write("tasks.py", (SOURCE / "tasks.py").read_text())
        checkout.write(".gitignore", "__pycache__/\n*.local.toml\n")
        checkout.write("manifests/default.toml", TINY)
        checkout.git("init", "-q", "-b", "main")
        checkout.commit()
        return checkout

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def git(self, *arguments):
        return git(self.root, *arguments)

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "Change something")
        return self.git("rev-parse", "HEAD")

    @contextlib.contextmanager
    def start(self, *arguments, env=None):
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "invoke", *map(str, arguments)],
            cwd=self.root,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            # A background job inherits an ignored SIGINT; a terminal's does not.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            try:
                yield process
            except BaseException:
                process.kill()
                raise

    def invoke(self, *arguments, status=0):
        with self.start(*arguments) as process:
            stdout, stderr = process.communicate()
        assert process.returncode == status, stdout + stderr
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)

    def bench(self, *arguments, status=0):
        return self.invoke("bench", "--samples", 1, *arguments, status=status)

    def runs(self, branch="bench-data"):
        """In the order that they were recorded."""
        paths = self.git("log", "--reverse", "--format=", "--name-only", branch, "--").split()
        return [json.loads(self.git("show", f"{branch}:{path}")) for path in paths]
