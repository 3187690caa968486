"""Print how each release serves on the simulated device: python -m benchmarks.device_releases

Each is installed as a user would get it today, launched once with two tensor-parallel ranks and its
parsers, and put through tests/support/device_checks.py with nothing but loopback. One environment
of about 10 GB is upgraded from release to release. That takes a minute or two of CPU for each, and
the model of `tests/engines/setup.sh models`. Target: all serve.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from uv import find_uv_bin

from tests.support.device_checks import CHECKS, PARSERS, serving

OLDEST_VLLM_MINOR = 11
ONLY_LOOPBACK = ("unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
TIMEOUT_S = 1800


def uv(*args, text=None):
    argv = [find_uv_bin(), "--no-config", *map(str, args)]
    return subprocess.run(argv, input=text, capture_output=True, text=True, timeout=TIMEOUT_S)


def newest(requirement):
    return uv("pip", "compile", "-", "--no-deps", "--no-header", text=requirement).stdout.split()[0]


def every_release():
    last_minor = int(newest("vllm").split(".")[1])
    minors = range(OLDEST_VLLM_MINOR, last_minor + 1)
    sglang = newest("sglang")
    before = newest(sglang.replace("==", "<"))
    return [*(newest(f"vllm==0.{minor}.*") for minor in minors), before, sglang]


def install(release, environment):
    """Return what went wrong, if anything did."""
    if not environment.exists():
        uv("venv", "--python", sys.executable, environment)
    # Without the cache, which would grow by gigabytes with each release.
    options = ("--exact", "--upgrade", "--no-cache", "--python", environment)
    if (installed := uv("pip", "install", *options, release)).returncode:
        return f"does not install: {' '.join(installed.stderr.split())[:200]}"
    return None


def outcome_of(release, environment, logs):
    if problem := install(release, environment):
        return problem
    itself = [sys.executable, "-m", __spec__.name, "--environment", environment, "--logs", logs]
    checked = subprocess.run(
        [*ONLY_LOOPBACK, *itself, "--installed", release],
        capture_output=True,
        text=True,
        timeout=TIMEOUT_S,
    )
    return checked.stdout.strip() or "does not start"


def check(release, environment, logs):
    engine, failed = release.partition("==")[0], []
    flags = f"{PARSERS[engine]} --tensor-parallel-size 2"
    with serving(environment, engine, flags, logs / release, step_ms=4) as server:
        for each in CHECKS:
            try:
                each(server)
            except Exception as error:
                failed.append(f"{each.__name__} ({error!r:.200})")
    return f"fails {', '.join(failed)}" if failed else "serves"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("releases", nargs="*", help="such as vllm==0.12.0; by default, all")
    parser.add_argument("--environment", type=Path, help="one to upgrade, and to leave in place")
    parser.add_argument("--logs", type=Path, help="a folder for the servers' logs")
    parser.add_argument("--installed", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.installed:
        print(check(options.releases[0], options.environment, options.logs))
        return
    with tempfile.TemporaryDirectory() as temp:
        environment, logs = options.environment or Path(temp, "env"), options.logs or Path(temp)
        print("| release | on the simulated device |\n|---|---|")
        for release in options.releases or every_release():
            print(f"| {release} | {outcome_of(release, environment, logs)} |", flush=True)


if __name__ == "__main__":
    main()
