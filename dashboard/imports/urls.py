from django.urls import path

from dashboard.imports import views

urlpatterns = [
    path("projects/<str:name>/import/", views.import_page),
    path("projects/<str:name>/export.<str:format>", views.export_file),
]
