from django.urls import include, path

from dashboard.api import api
from dashboard.health import healthz
from dashboard.monitoring import metrics

urlpatterns = [
    path("api/v1/", api.urls),
    path("healthz", healthz),
    path("metrics", metrics),
    path("", include("dashboard.github.urls")),
    path("", include("dashboard.imports.urls")),
    path("", include("dashboard.outbox.urls")),
    path("", include("dashboard.views.urls")),
]

handler403 = "dashboard.views.refusals.forbidden"
handler404 = "dashboard.views.refusals.not_found"
