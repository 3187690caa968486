"""A real dispatcher against the real API. The cluster is a table; tests/e2e has real ones."""

from datetime import timedelta

import pytest
from django.db.models import F
from django.test import Client

from dashboard.actions.projects import save_project
from dashboard.models import ClusterJob, Run, Testbed, Token, Worker
from dashboard.scheduling.dispatch import forget_old_jobs
from dashboard.scheduling.fleet_problems import fleet_problems, unserved
from dashboard.scheduling.queue import cancel_run
from dashboard.scheduling.tracking import track
from dashboard.summaries.fleet import queue, reasons_for_waiting, worker_statuses
from perfci.errors import BadInput
from perfci.system.api_client import Refused, ServiceUnavailable
from perfci.wire import results
from tests.support.scripted_worker import ScriptedWorker, api_client
from tests.support.stored import suite_text
from workers.dispatch.dispatcher import ClusterUnavailable, Dispatcher, job_status
from workers.dispatch.kubernetes import Kubernetes
from workers.dispatch.template import STARTERS, JobTemplate


class Killed(BaseException):
    pass


class Table:
    kind = "Slurm"

    def __init__(self, path):
        self.template = JobTemplate(path, asks_for_gpus=False)
        self.listed, self.orders, self.tries = {}, [], 0
        self.before_submit = self.after_submit = self.before_listing = lambda *_: None

    def jobs(self, prefix):
        self.before_listing()
        return list(self.listed.values())

    def submit(self, order, prefix):
        self.tries += 1
        self.before_submit(order)
        self.orders.append(order)
        self.set(order, "pending", "Resources")
        self.after_submit(order)
        return str(order.run)

    def cancel(self, job):
        self.listed[job.name] = job.model_copy(update={"state": "interrupted"})

    def set(self, order, state, detail=""):
        self.listed[order.name] = job_status(order.name, str(order.run), state, detail)

    def active(self):
        return [order for order in self.orders if self.listed[order.name].is_active]


class Api:
    shown = "http://service"

    def __init__(self):
        self.http, self.loses_answers = api_client("worker"), False

    def call(self, method, path, content):
        answer = self.http.post(f"/api/v1/{path}", content, "application/json")
        if self.loses_answers:
            raise ServiceUnavailable("reset")
        if answer.status_code != 200:
            raise Refused(answer.json()["detail"])
        return answer.json()


@pytest.fixture
def cluster(tmp_path):
    return Table(tmp_path / "template")


@pytest.fixture
def api(db):
    return Api()


@pytest.fixture
def start(api, cluster):
    def start(max_jobs=2):
        return Dispatcher(api, cluster, name="slurm", labels=(), max_jobs=max_jobs, max_gpus=8)

    return start


@pytest.fixture
def queue_runs(db, repository):
    def make(count):
        repository.commit("first")
        project, _ = save_project(suite_text(repository), "perfci.toml", None)
        (run,), _ = track(project, "main")
        for _ in range(count - 1):
            run.pk = None
            run.save()
        return list(queue())

    return make


def worker_of(order, **hardware):
    worker = ScriptedWorker(**{"gpus": order.gpus, **hardware})
    worker.http = Client(headers={"Authorization": f"Bearer {order.token}"})
    return worker


def turns(dispatcher, count=3):
    for _ in range(count):
        dispatcher.take_turn()


def raising(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.slow
def test_200_runs_each_get_one_job_within_the_limit_wherever_the_dispatcher_dies(
    queue_runs, start, cluster, api
):
    runs, dispatcher = queue_runs(200), start(max_jobs=20)
    for turn in range(100):
        cluster.before_submit = raising(Killed) if turn % 7 == 1 else lambda _: None
        cluster.after_submit = raising(Killed) if turn % 7 == 3 else lambda _: None
        api.loses_answers = turn % 7 == 5
        try:
            dispatcher.take_turn()
        except Killed:
            dispatcher = start(max_jobs=20)
        except ServiceUnavailable:
            pass
        assert len(cluster.active()) <= 20
        for order in cluster.active()[:13]:
            Run.objects.filter(pk=order.run).update(state="done")
            cluster.set(order, "interrupted")
        if not queue().exists():
            break

    assert sorted(order.run for order in cluster.orders) == [run.pk for run in runs]


def test_a_job_does_its_run_and_leaves_no_trace_in_the_fleet(queue_runs, start, cluster):
    (run,), dispatcher = queue_runs(1), start()
    turns(dispatcher)
    (order,) = cluster.orders
    assert (order.run, order.gpus) == (run.pk, 1)
    assert reasons_for_waiting([run]) == [f"Slurm job {run.pk} is pending: Resources"]
    assert not unserved(queue()).exists()

    worker = worker_of(order)
    worker.carry_out(worker.claim())
    turns(dispatcher)
    assert cluster.active() == [order]
    cluster.set(order, "ended")
    turns(dispatcher)

    assert Run.objects.get().state == "done"
    assert [(each.worker.name, each.state) for each in worker_statuses()] == [("slurm", "idle")]
    Worker.objects.filter(cluster="").update(seen_at=F("seen_at") - timedelta(days=31))
    ClusterJob.objects.update(ended_at=F("ended_at") - timedelta(days=31))
    assert fleet_problems() == []
    forget_old_jobs()
    assert (Worker.objects.get().name, Token.objects.filter(workers=None).count()) == ("slurm", 1)


def test_a_jobs_token_serves_its_own_run_once_and_nothing_else(queue_runs, start, cluster, api):
    _, second, _ = queue_runs(3)
    dispatcher = start()
    turns(dispatcher)
    worker = worker_of(cluster.orders[1])

    held = worker.claim()
    assert held.run == second.pk
    assert worker.put(held, "result", results.RunResult(state="cancelled")).status_code == 204
    assert worker.claim() is None
    assert worker.http.get("/api/v1/fleet").status_code == 403
    own, api.http = api.http, worker.http
    with pytest.raises(Refused, match="one job alone"):
        start().take_turn()

    api.http = own
    cluster.set(cluster.orders[1], "ended")
    turns(dispatcher)
    assert worker.put(held, "result", results.RunResult(state="done")).status_code == 401


@pytest.mark.parametrize("is_running", [False, True])
def test_cancelling_a_run_cancels_its_job(queue_runs, start, cluster, is_running):
    (run,), dispatcher = queue_runs(1), start()
    turns(dispatcher)
    if is_running:
        worker_of(cluster.orders[0]).claim()

    cancel_run(run, "superseded")
    turns(dispatcher)

    assert (cluster.active(), ClusterJob.open().count(), fleet_problems()) == ([], 0, [])


def test_a_preempted_job_costs_no_try_and_is_followed_at_once(queue_runs, start, cluster):
    (run,), dispatcher = queue_runs(1), start()
    turns(dispatcher)
    worker_of(cluster.orders[0]).claim()

    cluster.set(cluster.orders[0], "interrupted", "PREEMPTED")
    dispatcher.take_turn()

    run.refresh_from_db()
    assert (run.state, run.lost_leases, len(cluster.orders)) == ("queued", 0, 2)


def test_a_refusal_is_told_once_and_tried_again_only_after_a_pause_or_an_edit(
    queue_runs, start, cluster
):
    queue_runs(5)
    cluster.before_submit = raising(BadInput("invalid partition"))
    dispatcher = start()

    turns(dispatcher, 10)

    (problem,) = fleet_problems()
    assert ("invalid partition" in problem.detail, problem.notice_after) == (True, timedelta())
    assert cluster.tries == 1
    assert all("invalid partition" in reason for reason in reasons_for_waiting(queue()))

    ClusterJob.objects.update(retry_at=F("retry_at") - timedelta(minutes=1))
    turns(dispatcher, 10)
    assert (cluster.tries, [each.key for each in fleet_problems()]) == (2, [problem.key])

    cluster.before_submit = lambda _: None
    cluster.template.path.write_text("mended")
    turns(dispatcher)
    assert (len(cluster.active()), fleet_problems()) == (2, [])


def test_a_run_that_is_too_large_for_the_cluster_holds_up_no_other(queue_runs, start, cluster):
    large, small = queue_runs(2)
    Run.objects.filter(pk=large.pk).update(gpus=8)
    cluster.before_submit = lambda order: order.gpus == 8 and raising(BadInput("too large"))()

    turns(start())

    assert [order.run for order in cluster.orders] == [small.pk]


def test_jobs_that_die_before_their_worker_starts_are_not_submitted_in_a_loop(
    queue_runs, start, cluster
):
    queue_runs(20)
    cluster.after_submit = lambda order: cluster.set(order, "ended", "perfci: command not found")

    turns(start(), 10)

    assert cluster.tries == 2
    assert "command not found" in fleet_problems()[0].detail


def test_jobs_that_land_on_another_testbed_pause_their_run_and_say_why(queue_runs, start, cluster):
    first, second = queue_runs(2)
    dispatcher = start(max_jobs=1)
    turns(dispatcher)
    worker = worker_of(cluster.orders[0], cpu="fast")
    worker.put(worker.claim(), "result", results.RunResult(state="done"))
    fast = Testbed.objects.get(pk=Run.objects.get(pk=first.pk).testbed_id)
    Run.objects.filter(pk=second.pk).update(required_testbed=fast)
    cluster.set(cluster.orders[0], "ended")

    for _ in range(10):
        dispatcher.take_turn()
        for order in cluster.active():
            assert worker_of(order, cpu="slow").claim() is None
            cluster.set(order, "ended")

    assert [order.run for order in cluster.orders] == [first.pk, second.pk, second.pk]
    assert "It got slow (1 CPUs)" in reasons_for_waiting([second])[0]


def test_a_cluster_that_does_not_answer_loses_no_job(queue_runs, start, cluster):
    queue_runs(3)
    dispatcher = start()
    turns(dispatcher)

    cluster.before_listing = raising(ClusterUnavailable("Unable to contact slurm controller"))
    turns(dispatcher)
    (problem,) = fleet_problems()
    assert "Unable to contact" in problem.detail
    cluster.before_listing = lambda: None
    turns(dispatcher)

    assert (len(cluster.orders), len(cluster.active()), fleet_problems()) == (2, 2, [])


def test_of_two_dispatchers_with_one_name_the_older_stops(queue_runs, start):
    older, newer = start(), start()
    older.take_turn()
    newer.take_turn()

    with pytest.raises(Refused, match="taken over"):
        older.take_turn()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"{{ gpus }\n", "line 1"),
        (b"{{ gpus }} {{ cpus }}", "'cpus' is undefined"),
        (b"#SBATCH --gres=gpu:1", "never uses"),
        (b"\xff\xfe", "not UTF-8"),
        (b"{{ gpus }}" * 2**16, "256 KiB"),
    ],
    ids=range(5),
)
def test_a_bad_template_is_named_with_its_fault(tmp_path, content, message):
    (tmp_path / "job").write_bytes(content)

    with pytest.raises(BadInput, match=f"job.*{message}"):
        JobTemplate(tmp_path / "job", asks_for_gpus=True).render(gpus=1, run=1)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("---\nkind: Secret\n", "write one Job"),
        ("\tkind: Job", "cannot be read.*line"),
        (
            "a0: &a0 x\n"
            + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30)),
            "too large",
        ),
    ],
    ids=["two documents", "a tab", "aliases"],
)
def test_a_job_that_cannot_be_read_is_refused_before_any_cluster_is_asked(tmp_path, more, message):
    (tmp_path / "job").write_text((STARTERS / "kubernetes.yaml").read_text() + more)

    with pytest.raises(BadInput, match=message):
        Kubernetes(JobTemplate(tmp_path / "job", asks_for_gpus=True), None)


def test_the_runs_of_one_launch_share_their_pause(queue_runs, start, cluster):
    queue_runs(6)
    Run.objects.update(launch_key="shared", tools="counter")
    dispatcher = start()

    for _ in range(8):
        dispatcher.take_turn()
        for order in cluster.active():
            worker = worker_of(order)
            worker.offer = worker.offer.model_copy(update={"missing_tools": ("counter",)})
            assert worker.claim() is None
            cluster.set(order, "ended")

    assert len(cluster.orders) == 2
