from django.urls import path

from dashboard.github.badge import badge
from dashboard.github.views import deliveries
from dashboard.github.webhook import receive

urlpatterns = [
    path("webhooks/github", receive),
    # GitHub follows no redirect.
    path("webhooks/github/", receive),
    path("deliveries/", deliveries),
    path("projects/<str:name>/badge.svg", badge),
]
