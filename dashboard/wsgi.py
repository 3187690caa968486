import os

from django.core.wsgi import get_wsgi_application

os.environ["DJANGO_SETTINGS_MODULE"] = "dashboard.settings"
application = get_wsgi_application()

from dashboard.checks import refuse_unsafe_settings  # noqa: E402
from dashboard.scheduling.scheduler import start_pulse  # noqa: E402

# For a server other than `perfci up`, since Django runs no check under WSGI.
refuse_unsafe_settings()
start_pulse("web")
