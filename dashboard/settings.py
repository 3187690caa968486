"""Django's settings. docs/operating.md lists the variables that they come from."""

import os
from datetime import timedelta
from urllib.parse import urlsplit

from dashboard.config import environment
from dashboard.config.github import account_from_environment
from dashboard.config.smtp import sender_from_environment, server_from_environment
from perfci.system.logs import log_config
from perfci.system.settings import whole_number

# `perfci up` sets this from --host and --port. Under any other server the address is unknown.
_listen = os.environ.get("PERFCI_LISTEN", "")
LOOPBACK_ONLY = environment.is_loopback(_listen.rpartition(":")[0])
PUBLIC_URL = environment.public_url(_listen)
LEASE_S = whole_number("PERFCI_LEASE_S", most=86_400)
WEB_PROCESSES = whole_number("PERFCI_WEB_PROCESSES", most=64)

GITHUB = account_from_environment()
GITHUB_WEBHOOK_SECRET = os.environ.get("PERFCI_GITHUB_WEBHOOK_SECRET", "")
MAIL_SERVER = server_from_environment()
MAIL_FROM = sender_from_environment(PUBLIC_URL)
SLACK_URL = environment.http_url("PERFCI_SLACK_URL")

SECRET_KEY = environment.secret_key()
# Links come from PUBLIC_URL, never from the Host header, and workers may know us by any name.
ALLOWED_HOSTS = ["*"]
CSRF_TRUSTED_ORIGINS = ["{0.scheme}://{0.netloc}".format(urlsplit(PUBLIC_URL))]
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = PUBLIC_URL.startswith("https:")
DATA_UPLOAD_MAX_MEMORY_SIZE = 8 * 2**20

DATABASES = {"default": environment.database()}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
AUTH_USER_MODEL = "dashboard.User"
AUTHENTICATION_BACKENDS = [
    "axes.backends.AxesStandaloneBackend",
    "django.contrib.auth.backends.ModelBackend",
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword", "UserAttributeSimilarity")
]
CSRF_FAILURE_VIEW = "dashboard.views.refusals.stale_form"
PASSWORD_RESET_TIMEOUT = 3 * 3600
LOGIN_URL = "/sign-in/"
LOGIN_REDIRECT_URL = LOGOUT_REDIRECT_URL = "/"
# Lock out by name and address together, since behind a proxy everyone has one address.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=15)
AXES_RESET_ON_SUCCESS = AXES_DISABLE_ACCESS_LOG = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_LOCKOUT_TEMPLATE = "accounts/locked.html"

CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        **{name: ["'none'"] for name in ("default-src", "base-uri", "frame-ancestors")},
        **{name: ["'self'"] for name in ("script-src", "style-src", "connect-src", "form-action")},
        "img-src": ["'self'", "data:"],
    }
}

INSTALLED_APPS = [
    "dashboard",
    "axes",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "ninja",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "csp.middleware.CSPMiddleware",
    "axes.middleware.AxesMiddleware",
    "dashboard.views.refusals.Refusals",
]
ROOT_URLCONF = "dashboard.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "builtins": ["dashboard.views.tags", "dashboard.views.words"],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "dashboard.views.health.banner",
            ],
        },
    },
]

STATIC_URL = "/static/"
# Served from the installed package, so that there is nothing to collect.
WHITENOISE_USE_FINDERS = True

TIME_ZONE = "UTC"
USE_I18N = False

LOGGING = log_config()
