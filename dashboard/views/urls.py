from django.contrib.auth.views import LogoutView
from django.urls import include, path, re_path

from dashboard.views import (
    accounts,
    alerts,
    commits,
    imports,
    outbox,
    passwords,
    people,
    projects,
    pulls,
    runs,
    trends,
    trials,
)
from dashboard.views.fleet import drain, fleet, forget, resume
from dashboard.views.health import badge
from dashboard.views.overview import overview
from dashboard.views.unsubscribe import unsubscribe
from dashboard.views.webhook import deliveries, receive

_project = [
    path("", trends.trends),
    re_path(r"^chart\.(?P<format>svg|png|csv)$", trends.chart),
    path("runs/", runs.run_list),
    path("alerts/", alerts.alert_list),
    path("commits/<str:sha>/", commits.commit),
    path("commits/<str:sha>/diff", commits.diff),
    path("pulls/", pulls.pull_list),
    path("pulls/<int:number>/", pulls.pull_page),
    path("compare/", commits.compare),
    path("track/", commits.track_commits),
    path("settings/", projects.suite_page),
    path("suites/<int:pk>/", projects.earlier_suite_page),
    path("visibility/", projects.set_visibility),
    path("pause/", projects.pause),
    path("resume/", projects.resume),
    path("remove/", projects.remove),
    path("badge.svg", badge),
    re_path(r"^export\.(?P<format>json|csv)$", imports.export_file),
    path("import/", imports.import_page),
    path("imports/<int:pk>/replace/", imports.replace),
    path("imports/<int:pk>/withdraw/", imports.withdraw),
    path("subscription/", accounts.subscribe),
]

_run = [
    path("", runs.run_page),
    re_path(r"^charts/(?P<name>[\w-]+)\.(?P<format>svg|png)$", runs.run_chart),
    path("report.md", runs.run_report),
    path("cancel/", runs.cancel),
    path("retry/", runs.retry),
    path("diagnose/", runs.diagnose),
    path("failure.log", runs.failure_log),
]

urlpatterns = [
    path("", overview),
    path("webhooks/github", receive),
    # GitHub follows no redirect.
    path("webhooks/github/", receive),
    path("deliveries/", deliveries),
    path("outbox/", outbox.outbox),
    path("outbox/retry/", outbox.retry),
    path("outbox/<int:pk>/discard/", outbox.discard),
    path("outbox/<int:pk>/resend/", outbox.resend),
    path("unsubscribe/<str:token>/", unsubscribe),
    re_path(r"^projects/(?P<name>[\w.-]+)/", include(_project)),
    path("add-project/", projects.suite_page),
    path("runs/<int:pk>/", include(_run)),
    path("runs/<int:run>/trials/<int:pk>/", trials.trial_page),
    path("runs/<int:run>/trials/<int:pk>/<str:name>", trials.trial_file),
    path("alerts/", alerts.alert_list),
    path("alerts/<int:pk>/", alerts.alert_page),
    path("alerts/<int:pk>/report.md", alerts.alert_report),
    path("investigations/<int:pk>/", alerts.investigation_page),
    path("diagnosis.css", runs.diagnosis_css),
    path("fleet/", fleet),
    path("workers/<int:pk>/drain/", drain),
    path("workers/<int:pk>/resume/", resume),
    path("workers/<int:pk>/forget/", forget),
    path("sign-in/", accounts.SignIn.as_view()),
    path("sign-out/", LogoutView.as_view()),
    path("account/", accounts.account),
    path("account/password/", passwords.ChangePassword.as_view()),
    path("password-reset/", passwords.RequestReset.as_view()),
    path("password-reset/sent/", passwords.ResetSent.as_view()),
    path("password-reset/<str:uidb64>/<str:token>/", passwords.ConfirmReset.as_view()),
    path("tokens/", accounts.create_token),
    path("tokens/<int:pk>/revoke/", accounts.revoke_token),
    path("people/", people.people),
    path("people/<int:pk>/", people.change_person),
]
