"""Kubernetes: each job is a Job of one pod, whose token lies in a Secret of the same name."""

import json
import os
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import kubernetes.config
import kubernetes.dynamic
import urllib3
import yaml
from kubernetes import client

from perfci.errors import BadInput
from perfci.wire.dispatch import ClusterKind, JobOrder, JobState, JobStatus
from workers.dispatch.dispatcher import ClusterUnavailable, job_status
from workers.dispatch.template import JobTemplate

ANSWER_TIMEOUT_S = 20
# For this long after its end, `kubectl logs` still shows a job.
ENDED_JOB_TTL_S = 3600
MAX_JSON_PARTS = 100_000

_DISPATCHER_LABEL, _JOB_LABEL = "perfci/dispatcher", "perfci/job"
_NAMESPACE_OF_THIS_POD = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_STARTING = ("ContainerCreating", "PodInitializing")

Resource = dict[str, Any]


class Kubernetes:
    kind: ClusterKind = "Kubernetes"

    def __init__(self, template: JobTemplate, namespace: str | None) -> None:
        self.template = template
        example = self._job(JobOrder(name="example", run=1, gpus=1, token=""), "example")
        self._api, usual_namespace = _connect()
        namespace = str(namespace or example["metadata"].get("namespace") or usual_namespace)
        if not re.fullmatch(r"[a-z0-9-]{1,63}", namespace):
            raise BadInput(f'"{namespace}" cannot name a namespace. Check --namespace.')
        self._core = f"/api/v1/namespaces/{namespace}"
        self._jobs = f"/apis/batch/v1/namespaces/{namespace}/jobs"

    def jobs(self, prefix: str) -> list[JobStatus]:
        ours = f"{_DISPATCHER_LABEL}={prefix}"
        jobs = self._call("GET", self._jobs, labelSelector=ours)["items"]
        pods = self._call("GET", f"{self._core}/pods", labelSelector=ours)["items"]
        pod_of = {pod["metadata"]["labels"].get(_JOB_LABEL): pod for pod in pods}
        names = [job["metadata"]["name"] for job in jobs]
        refusals = self._pod_refusals() if set(names) - pod_of.keys() else {}
        return [
            job_status(name, name, *_state(job, pod_of.get(name), refusals.get(name)))
            for name, job in zip(names, jobs, strict=True)
        ]

    def submit(self, order: JobOrder, prefix: str) -> str:
        job, secrets = self._job(order, prefix), f"{self._core}/secrets"
        metadata = {"name": order.name, "labels": {_DISPATCHER_LABEL: prefix}}
        # The Secret comes first, so that stopping half-way leaves no pod that waits for it.
        self._call("POST", secrets, {"metadata": metadata, "stringData": {"token": order.token}})
        try:
            uid = self._call("POST", self._jobs, job, fieldValidation="Strict")["metadata"]["uid"]
            owner = {"apiVersion": "batch/v1", "kind": "Job", "name": order.name, "uid": uid}
            owned = {"metadata": {"ownerReferences": [owner]}}
            self._call("PATCH", f"{secrets}/{order.name}", owned)
        except (BadInput, ClusterUnavailable):
            with suppress(BadInput, ClusterUnavailable):
                self._call("DELETE", f"{secrets}/{order.name}")
            raise
        return order.name

    def cancel(self, job: JobStatus) -> None:
        # The Job is then listed until its pod has let go of the GPUs.
        self._call("DELETE", f"{self._jobs}/{job.name}", propagationPolicy="Foreground")

    def _job(self, order: JobOrder, prefix: str) -> Resource:
        path = self.template.path
        try:
            job = _only_document(self.template.render(gpus=order.gpus, run=order.run))
            _fill_in(job, order.name, {_DISPATCHER_LABEL: prefix, _JOB_LABEL: order.name})
            return job
        except (yaml.YAMLError, RecursionError, ValueError) as error:
            raise BadInput(f"{path} cannot be read: {' '.join(str(error).split())}") from None
        except (LookupError, TypeError, AttributeError):
            raise BadInput(
                f"{path}: write one Job, with the worker first in spec.template.spec.containers. "
                "--print-template shows one."
            ) from None

    def _pod_refusals(self) -> dict[str, str]:
        """Only an event tells why a Job could not create its pod."""
        events = self._call("GET", f"{self._core}/events", fieldSelector="reason=FailedCreate")
        return {each["involvedObject"].get("name"): each["message"] for each in events["items"]}

    def _call(self, method: str, path: str, body: object = None, **query: str) -> Any:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            answer = self._api.request(
                method,
                path,
                body=body,
                content_type=kind,
                query_params=list(query.items()),
                serialize=False,
                _request_timeout=ANSWER_TIMEOUT_S,
            )
            return json.loads(answer.data)
        except client.ApiException as error:
            words = f"{error.status} {error.reason}"
            with suppress(ValueError, TypeError, KeyError):
                words = json.loads(error.body or "")["message"]
            is_refusal = 400 <= (error.status or 0) < 500 and error.status != 429
            raise (BadInput if is_refusal else ClusterUnavailable)(words) from None
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            raise ClusterUnavailable(f"the API server does not answer: {error}") from None


def _connect() -> tuple[Any, str]:
    """Use kubectl's context, or else this pod's service account. Also return its namespace."""
    # These two modules of the client have no types.
    config: Any = kubernetes.config
    dynamic: Any = kubernetes.dynamic
    settings = client.Configuration()
    settings.retries = 0
    try:
        if "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ:
            config.load_incluster_config(settings)
            namespace = _NAMESPACE_OF_THIS_POD.read_text().strip()
        else:
            config.load_kube_config(client_configuration=settings)
            namespace = config.list_kube_config_contexts()[1]["context"].get("namespace")
    except (config.ConfigException, yaml.YAMLError, OSError, TypeError) as error:
        raise BadInput(
            f"cannot find a cluster: {error} Set KUBECONFIG so that `kubectl get jobs` works."
        ) from None
    # All paths are known, so the client need not discover any.
    api = dynamic.DynamicClient(client.ApiClient(settings), discoverer=lambda *_: None)
    return api, namespace or "default"


def _only_document(text: str) -> Resource:
    """Parse one YAML document into plain JSON: no dates, and no aliases to multiply its size."""
    documents = list(filter(None, yaml.safe_load_all(text)))
    if len(documents) != 1:
        raise TypeError
    parts = list(islice(json.JSONEncoder(default=str).iterencode(documents[0]), MAX_JSON_PARTS))
    if len(parts) == MAX_JSON_PARTS:
        raise ValueError("its aliases make it too large for a Job.")
    job: Resource = json.loads("".join(parts))
    return job


def _fill_in(job: Resource, name: str, labels: dict[str, str]) -> None:
    if job["kind"] != "Job":
        raise TypeError
    spec, pod = job["spec"], job["spec"]["template"]
    for resource in (job, pod):
        metadata = resource["metadata"] = resource.get("metadata") or {}
        metadata["labels"] = (metadata.get("labels") or {}) | labels
    job["metadata"]["name"] = name
    # A token serves one attempt, so it is the service that tries again.
    spec |= {"backoffLimit": 0, "completions": 1, "parallelism": 1}
    spec.setdefault("ttlSecondsAfterFinished", ENDED_JOB_TTL_S)
    pod["spec"]["restartPolicy"] = "Never"
    pod["spec"].setdefault("automountServiceAccountToken", False)
    worker = pod["spec"]["containers"][0]
    worker.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    # The template may give pods another address than the dispatcher's.
    variables = [
        {"name": "PERFCI_SERVICE_URL", "value": os.environ.get("PERFCI_SERVICE_URL", "")},
        *(worker.get("env") or []),
        {"name": "PERFCI_TOKEN", "valueFrom": {"secretKeyRef": {"name": name, "key": "token"}}},
    ]
    worker["env"] = list({each["name"]: each for each in variables}.values())


def _state(job: Resource, pod: Resource | None, refusal: str | None) -> tuple[JobState, str]:
    if pod:
        return _state_of_pod(pod)
    if ending := _conditions(job, "True").get("Failed") or _conditions(job, "True").get("Complete"):
        return "interrupted", f"its pod is gone. {ending}"
    if job["spec"].get("suspend"):
        return "pending", "it is suspended, as while a queue has yet to admit it."
    if refusal:
        return "pending" if "exceeded quota" in refusal else "stuck", refusal
    return "pending", "it has no pod yet."


def _state_of_pod(pod: Resource) -> tuple[JobState, str]:
    status = pod["status"]
    containers = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    if status.get("phase") in ("Succeeded", "Failed"):
        disruption = _conditions(pod, "True").get("DisruptionTarget")
        if disruption or "deletionTimestamp" in pod["metadata"]:
            return "interrupted", disruption or "its pod was deleted."
        ends = [each["state"]["terminated"] for each in containers if "terminated" in each["state"]]
        failures = [f"status {e['exitCode']}.\n{_reason_of(e)}" for e in ends if e["exitCode"]]
        return "ended", " ".join(failures) or _reason_of(status) or "its worker left."
    if status.get("phase") == "Running":
        return "running", f"on {pod['spec'].get('nodeName')}"
    if unscheduled := _conditions(pod, "False").get("PodScheduled"):
        return "stuck" if "not found" in unscheduled else "pending", unscheduled
    for waiting in (each["state"]["waiting"] for each in containers if "waiting" in each["state"]):
        return "pending" if waiting.get("reason") in _STARTING else "stuck", _reason_of(waiting)
    return "pending", "its pod is starting." if "nodeName" in pod["spec"] else "it has no node yet."


def _conditions(resource: Resource, status: str) -> dict[str, str]:
    conditions = resource.get("status", {}).get("conditions", [])
    return {c["type"]: _reason_of(c) or c["type"] for c in conditions if c["status"] == status}


def _reason_of(state: Resource) -> str:
    return ": ".join(filter(None, (state.get("reason"), state.get("message"))))
