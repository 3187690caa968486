from importlib import import_module

from django.apps import AppConfig

# Modules whose functions receive the signals of dashboard.events.
RECEIVERS: list[str] = [
    "dashboard.github.checks",
    "dashboard.notify.alerts",
    "dashboard.summaries.usage",
    "dashboard.trends.versions",
]


class DashboardConfig(AppConfig):
    name = "dashboard"

    def ready(self) -> None:
        for module in (*RECEIVERS, "dashboard.config.checks"):
            import_module(module)
