from django.urls import path

from dashboard.mail.unsubscribe import unsubscribe
from dashboard.outbox import views

urlpatterns = [
    path("outbox/", views.outbox),
    path("outbox/retry/", views.retry),
    path("outbox/<int:pk>/discard/", views.discard),
    path("unsubscribe/<str:token>/", unsubscribe),
]
