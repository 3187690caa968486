"""A Podman with a store of its own, and images made from this host's files."""

import os
import re
import shlex
import shutil
import subprocess
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

PYTHON = Path("/usr/bin/python3")
_UNUSED = {"test", "__pycache__", "idlelib", "lib2to3", "ensurepip", "distutils", "pydoc_data"}


def can_run_podman():
    return os.geteuid() == 0 and all(map(shutil.which, ("podman", "runc", PYTHON)))


class Podman:
    def __init__(self, folder):
        self.folder = folder
        self.argv = [
            *("podman", "--root", f"{folder}/root", "--runroot", f"{folder}/run"),
            *("--tmpdir", f"{folder}/tmp", "--runtime", "runc"),
        ]
        self.setting = shlex.join(self.argv)

    def call(self, *args):
        return subprocess.check_output([*self.argv, *map(str, args)], text=True).strip()

    def containers(self):
        return self.call("ps", "--all", "--quiet").split()

    def make_image(self, name, files=None, changes=(), with_python=True):
        """`files` maps paths in the image to files of this host."""
        archive = self.folder / "image.tar"
        with tarfile.open(archive, "w", dereference=True) as tar:
            for path in _python_files() if with_python else []:
                tar.add(path, filter=lambda m: None if Path(m.name).name in _UNUSED else m)
            for inside, path in (files or {}).items():
                tar.add(path, inside)
        self.call("import", "--quiet", *(f"--change={each}" for each in changes), archive, name)
        return name


@contextmanager
def private_podman():
    # Podman limits the length of its folders' paths.
    with tempfile.TemporaryDirectory(prefix="pod", dir="/tmp", ignore_cleanup_errors=True) as name:
        podman = Podman(Path(name))
        try:
            yield podman
        finally:
            podman.call("rm", "--all", "--force", "--time", "0")
            subprocess.run(["umount", f"{name}/root/overlay"], capture_output=True)


def _python_files():
    ask = [PYTHON, "-c", "import sysconfig; print(sysconfig.get_path('stdlib'))"]
    library = Path(subprocess.check_output(ask, text=True).strip())
    linked = subprocess.check_output(["ldd", PYTHON], text=True)
    parts = [path for path in library.iterdir() if not path.name.startswith("config-")]
    return [PYTHON, *filter(os.path.exists, parts), *re.findall(r"(/\S+) \(0x", linked)]
