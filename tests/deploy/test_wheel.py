"""A built wheel, unpacked away from the checkout. It borrows this environment's dependencies."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.deployment import DEPLOY, bare_environment

pytestmark = pytest.mark.slow
ROOT = DEPLOY.parent
PACKAGES = ("perfci", "workers", "dashboard")
USE = """
import sys
from pathlib import Path
from dashboard.bootstrap import start_django
start_django()
from django.test import Client
from dashboard.demo.repository import build_demo
from perfci.suite.reader import read_suite

assert Client().get("/sign-in/").status_code == 200
assert Client().get("/static/" + sys.argv[1]).status_code == 200
read_suite(build_demo(Path("demo").absolute()))
print(*(sys.modules[name].__file__ for name in ("perfci", "dashboard")), sep="\\n")
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "uv", "build", "-q", "--wheel", "--out-dir", folder, ROOT]
    subprocess.run(build, check=True)
    [wheel] = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def files_in(root):
    paths = (path for name in PACKAGES for path in (root / name).rglob("*") if path.is_file())
    return {path.relative_to(root) for path in paths if "__pycache__" not in path.parts}


def test_it_holds_every_file_of_the_three_packages_and_no_other(installed):
    assert files_in(installed) == files_in(ROOT)
    assert {each.name for each in installed.iterdir() if not each.suffix} == set(PACKAGES)


def test_its_pages_and_its_demo_need_no_checkout(installed, tmp_path):
    static = ROOT / "dashboard" / "static"
    style = next(static.rglob("*.css")).relative_to(static)
    env = bare_environment(PERFCI_HOME=tmp_path / "home", PYTHONPATH=installed)

    said = subprocess.check_output([sys.executable, "-c", USE, style], cwd=tmp_path, env=env)

    assert [Path(line).parents[1] for line in said.decode().splitlines()] == [installed] * 2
