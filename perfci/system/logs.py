"""Logs of the service and its workers: lines of text, or of JSON, on standard error."""

import json
import logging
import re
import sys
from datetime import UTC, datetime
from typing import Any

from perfci.system.settings import choice

# A message about a run starts with "run N", or quotes one of its routes.
_RUN = re.compile(r"(?:^run |\bruns/)([0-9]{1,18})\b")
_OWN_LOGGERS = ("dashboard", "workers", "perfci")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC)
        message = record.getMessage()
        fields: dict[str, object] = {
            "time": at.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": message,
        }
        if run := _RUN.search(message):
            fields["run"] = int(run[1])
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields)


def log_config() -> dict[str, Any]:
    """Return the settings for logging.config.dictConfig."""
    level = choice("PERFCI_LOG_LEVEL", "info", "debug", "warning", "error").upper()
    text = {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"chosen": {"()": JsonFormatter} if _is_json() else text},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "chosen"}},
        "root": {"handlers": ["stderr"], "level": "WARNING"},
        "loggers": {
            **{name: {"level": level} for name in _OWN_LOGGERS},
            "django": {"handlers": [], "level": "ERROR"},
            "gunicorn.error": {"handlers": ["stderr"], "level": "WARNING", "propagate": False},
            "gunicorn.access": {"handlers": [], "level": "WARNING"},
        },
    }


def announce(message: str) -> None:
    """Print a message at any log level, as JSON if that is the log's format."""
    record = logging.makeLogRecord({"name": "perfci", "levelname": "INFO", "msg": message})
    print(JsonFormatter().format(record) if _is_json() else message, file=sys.stderr, flush=True)


def _is_json() -> bool:
    return choice("PERFCI_LOG_FORMAT", "text", "json") == "json"
