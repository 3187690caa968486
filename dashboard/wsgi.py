import os
import re
from collections.abc import Iterable
from typing import Any

from django.core.wsgi import get_wsgi_application

os.environ["DJANGO_SETTINGS_MODULE"] = "dashboard.settings"
_django = get_wsgi_application()

from dashboard.config.checks import refuse_unsafe_settings  # noqa: E402
from dashboard.scheduling.scheduler import start_heartbeat  # noqa: E402

# Django runs no checks under WSGI, and the server may not have been started by `perfci up`.
refuse_unsafe_settings()
start_heartbeat("web")

_CHARSET = re.compile(r";\s*charset[^;]*", re.IGNORECASE)


def application(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
    """All text is read as UTF-8. Django would try any codec named, before any middleware runs."""
    if given := environ.get("CONTENT_TYPE"):
        environ["CONTENT_TYPE"] = _CHARSET.sub("", given)
    return _django(environ, start_response)
