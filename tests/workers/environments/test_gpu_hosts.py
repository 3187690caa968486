"""What an install needs on a real GPU host, and in a monorepo."""

import threading

import pytest

from perfci.suite.model import Target
from tests.support.packages import project_files, write_wheel
from tests.support.repositories import Repository
from workers.environments import environment
from workers.environments.cuda_builds import cuda_to_install
from workers.environments.gpu_kernels import missing_kernels
from workers.environments.locks import LocalLocks
from workers.environments.precompiled import kernels_for
from workers.environments.sources import Sources
from workers.workspace.workspace import open_workspace

# As vLLM's command does, it installs a wheel into the environment that runs it.
DOWNLOADER = """
import subprocess, sys
assert sys.argv[1:] == ["download-kernels"]
sys.exit(subprocess.call(["uv", "pip", "install", "--python", sys.executable, *{}]))
"""


def publish_vllm(index, wheel):
    files = {f"vllm/entrypoints/cli/{name}.py": "" for name in ("download_kernels", "main")}
    files["vllm/entrypoints/cli/main.py"] = DOWNLOADER.format(["--no-index", str(wheel)])
    write_wheel(index, "vllm", "9.0", files, ["flashinfer"])
    write_wheel(index, "flashinfer", "1.0", {"flashinfer/__init__.py": ""})


@pytest.fixture
def has_gpus(monkeypatch):
    monkeypatch.setattr(environment, "find_gpus", lambda: {0: "a GPU"})


@pytest.mark.slow
def test_kernels_are_downloaded_once_for_a_lock(
    has_gpus, repository, index, environment_of, printed_by
):
    wheel = write_wheel(index, "flashinfer_cubin", "1.0", {"flashinfer_cubin.py": "print('fast')"})
    publish_vllm(index, wheel)
    keys = 'install = [".", OFFLINE]'
    environment_of(repository.commit(files=project_files(["vllm"], "print('first')")), keys)
    wheel.unlink()

    later = environment_of(repository.commit(files=project_files(["vllm"], "print('later')")), keys)

    assert (printed_by(later, "flashinfer_cubin"), printed_by(later, "layer")) == ("fast", "later")
    assert later.notes == ()


def test_a_download_that_fails_is_noted_and_stops_nothing(
    has_gpus, repository, index, environment_of
):
    publish_vllm(index, index / "gone-1.0-py3-none-any.whl")

    [note] = environment_of(repository.commit(), 'install = ["vllm", OFFLINE]').notes

    assert note.startswith("vLLM's kernels could not be downloaded")


def test_the_log_tells_which_kernels_are_missing():
    log = (
        "(EngineCore pid=7) WARNING 01-02 [flashinfer.py:107] FlashInfer kernels are disabled: no\n"
        "WARNING [deep_gemm.py:175] DeepGEMM kernels are disabled: nvcc is missing\n"
        "INFO Triton kernels are enabled"
    )
    assert missing_kernels(log * 2) == ("DeepGEMM", "FlashInfer")


def test_cuda_libraries_are_looked_for_in_the_layer(repository, index, environment_of, printed_by):
    finder = (
        "import pathlib, site\n"
        "print(sum(pathlib.Path(each, 'nvidia').is_dir() for each in site.getsitepackages()))"
    )
    write_wheel(index, "finder", "1.0", {"finder.py": finder, "nvidia/libcudart.so": ""})

    installed = environment_of(repository.commit(), 'install = ["finder", OFFLINE]')

    assert printed_by(installed, "finder") == "1"


@pytest.mark.parametrize(
    ("wanted", "cuda"),
    [("vllm==0.19", 12), ("vllm==0.20", 13), ("vllm", 13), ("tool", None), (".", None)],
)
def test_the_cuda_of_an_install_is_read_from_its_lock(index, wanted, cuda):
    write_wheel(index, "nvidia_cuda_runtime_cu12", "12.8.90", {})
    write_wheel(index, "nvidia_cuda_runtime", "13.0.96", {})
    write_wheel(index, "nvidia_cutlass_libs_cu12", "4.8", {})
    write_wheel(index, "vllm", "0.19", {}, ["nvidia-cuda-runtime-cu12"])
    write_wheel(index, "vllm", "0.20", {}, ["nvidia-cutlass-libs-cu12", "nvidia-cuda-runtime"])
    target = Target(kind="vllm", install=[wanted, "--no-index", f"--find-links {index}"])

    assert cuda_to_install(target) == cuda


def test_a_ci_jobs_clone_gives_the_kernels_of_origins_main(repository, plan_with, tmp_path):
    published = repository.commit("Upstream")
    repository.git("switch", "-qc", "feature")
    head = repository.commit("A pull request")
    clone = Repository(tmp_path / "clone")
    clone.git("fetch", "-q", str(repository.path), "+refs/heads/*:refs/remotes/origin/*")
    clone.git("checkout", "-q", "--detach", head)
    plan = plan_with(head, 'env.VLLM_USE_PRECOMPILED = "1"')
    plan = plan.model_copy(update={"repo": str(clone.path)})
    target = plan.targets["mine"]

    source = Sources(plan, threading.Event()).of(target, head)

    assert kernels_for(target, source).origin == published


def test_in_a_monorepo_a_target_installs_and_runs_in_the_folder_that_repo_names(
    repository, plan_with, printed_by
):
    files = {f"llm/{name}": text for name, text in project_files([], "print('here')").items()}
    commit = repository.commit(files=files | {"shared.txt": "tool"})
    plan = plan_with(commit, 'install = [".", "-r ../shared.txt", OFFLINE]')
    plan = plan.model_copy(update={"repo": str(repository.path / "llm")})

    with open_workspace(trusted=True, cancelled=threading.Event()) as workspace:
        installed = environment.Environments(plan, workspace, LocalLocks()).of("mine", commit)

    assert (installed.cwd / "backend.py").exists()
    assert (printed_by(installed, "layer"), printed_by(installed, "tool")) == ("here", "one")
