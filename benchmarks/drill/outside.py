"""What the service depends on: git remotes, an index and a model hub, each behind a relay."""

import sys
from contextlib import closing
from urllib.parse import urlsplit

from benchmarks.drill.parts import Part
from benchmarks.drill.relay import Relay
from perfci.system.processes import free_port
from tests.support.remotes import Hub, serving


class Outside:
    def __init__(self, folder, logs, held):
        self.repositories, self.packages = folder / "repositories", folder / "packages"
        self.repositories.mkdir()
        self.packages.mkdir()
        git_port, index_port = free_port(), free_port()
        git = ["git", "daemon", "--listen=127.0.0.1", f"--port={git_port}", "--reuseaddr"]
        git += ["--export-all", f"--base-path={self.repositories}"]
        index = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", str(index_port)]
        index += ["--directory", str(self.packages)]
        for name, argv in (("git", git), ("index", index)):
            held.enter_context(closing(Part(name, argv, None, logs)))

        def relay(port):
            return held.enter_context(closing(Relay(port)))

        # The service reads the repositories of these two from disk, so they fail workers alone.
        self.refusing_remote, self.hanging_remote = relay(git_port), relay(git_port)
        # Only the service fetches through this one.
        self.polled_remote = relay(git_port)
        self.index = relay(index_port)
        hub = Hub()
        hub.revisions["main"] = {"config.json": "{}", "model.safetensors": "weights"}
        self.hub = relay(urlsplit(held.enter_context(serving(hub))).port)

    def service_env(self):
        rules = {"GIT_CONFIG_COUNT": "2"}
        for number, remote in enumerate((self.refusing_remote, self.hanging_remote)):
            rules[f"GIT_CONFIG_KEY_{number}"] = f"url.{self.repositories}/.insteadOf"
            rules[f"GIT_CONFIG_VALUE_{number}"] = url_of(remote, "")
        return rules


def url_of(remote, repository_name):
    return f"git://{remote.address}/{repository_name}"
