from importlib import import_module

from django.apps import AppConfig


class DashboardConfig(AppConfig):
    name = "dashboard"

    def ready(self) -> None:
        # The import registers the checks of the settings.
        import_module("dashboard.config.checks")
