"""Django's settings for tests and mypy, which must not touch the user's own PERFCI_HOME."""

import atexit
import os
import shutil
import tempfile

_home = os.environ["PERFCI_HOME"] = tempfile.mkdtemp(prefix="perfci-tests-")
atexit.register(shutil.rmtree, _home, ignore_errors=True)

# Nor may they reach the user's own GitHub, mail server or Slack.
for _name in list(os.environ):
    if _name.startswith(("PERFCI_GITHUB_", "PERFCI_EMAIL_", "PERFCI_SLACK_")):
        del os.environ[_name]

from dashboard.settings import *  # noqa: E402, F403
from dashboard.settings import DATABASES  # noqa: E402

if "sqlite" in DATABASES["default"]["ENGINE"]:
    # A file, as in use: in memory, threads lock each other out.
    DATABASES["default"]["TEST"] = {"NAME": f"{_home}/test.sqlite3"}
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
