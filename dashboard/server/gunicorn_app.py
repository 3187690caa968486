"""gunicorn as `perfci up` starts it: python -m dashboard.server.gunicorn_app PROCESSES."""

import gc
import os
import sys

from gunicorn.app.base import BaseApplication

from perfci.system.logs import log_config

OPTIONS = {
    "worker_class": "gthread",
    "threads": 8,
    "graceful_timeout": 3,
    "timeout": 120,
    "loglevel": "warning",
    "proc_name": "perfci web",
    # From 25.1 on, all of a user's gunicorns would otherwise share one control socket.
    "control_socket_disable": True,
}


class Web(BaseApplication):  # type: ignore[misc]
    def load_config(self) -> None:
        chosen = {
            "bind": os.environ["PERFCI_LISTEN"],
            "workers": int(sys.argv[1]),
            "logconfig_dict": log_config(),
        }
        for name, value in (OPTIONS | chosen).items():
            if name in self.cfg.settings:
                self.cfg.set(name, value)

    def load(self) -> object:
        from dashboard.wsgi import application

        # Otherwise each full collection walks all that was imported, while every request waits.
        gc.freeze()
        return application


if __name__ == "__main__":
    Web().run()
