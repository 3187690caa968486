from tests.support.reporting import github, github_app, inbox, site  # noqa: F401
