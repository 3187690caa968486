"""What adding a project and tracking commits answer, through the API and on the command line."""

from django.conf import settings
from pydantic import BaseModel, Field

from dashboard.models import Project, Run


class ProjectSaved(BaseModel):
    name: str
    created: bool
    scenarios: list[str]
    url: str

    @classmethod
    def of(cls, project: Project, created: bool) -> "ProjectSaved":
        url = settings.PUBLIC_URL + project.get_absolute_url()
        scenarios = sorted(project.suite.scenarios)
        return cls(name=project.name, created=created, scenarios=scenarios, url=url)


class Tracked(BaseModel):
    queued: list[int] = Field(description="The ids of the new runs.")
    already_tracked: int

    @classmethod
    def of(cls, runs: list[Run], already_tracked: int) -> "Tracked":
        return cls(queued=[run.pk for run in runs], already_tracked=already_tracked)
