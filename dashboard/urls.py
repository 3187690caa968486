from django.urls import include, path

from dashboard.api import api
from dashboard.views.health import healthz
from dashboard.views.metrics import metrics

urlpatterns = [
    path("api/v1/", api.urls),
    path("healthz", healthz),
    path("metrics", metrics),
    path("", include("dashboard.views.urls")),
]

handler403 = "dashboard.views.refusals.forbidden"
handler404 = "dashboard.views.refusals.not_found"
