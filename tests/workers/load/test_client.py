import datetime
import ipaddress
import os
import socket
import ssl
import threading
import time
from collections import Counter

import numpy as np
import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from perfci.errors import BadInput, Cancelled, PerfciError
from tests.support.scripted_server import DONE, event, job_for, serving, whole_stream
from workers.load import client
from workers.load.client import measure, warm_up
from workers.load.connection import tls_context


def prompts_of(server):
    return [body["prompt"] for body, *_ in server.calls]


@pytest.mark.parametrize("http", ["1.0", "1.1"])
@pytest.mark.parametrize("threaded", [True, False])
def test_plain_servers_with_a_tiny_backlog_answer_every_request_once(http, threaded):
    with serving(http=http, threaded=threaded, backlog=1) as server:
        result = measure(job_for(server.url, concurrency=12, requests=40))
    assert (result.completed, result.failed, result.output_tokens) == (40, 0, 160)
    assert len(server.calls) == 40


def test_a_single_threaded_server_is_not_kept_from_its_other_connections():
    with serving(threaded=False) as server:
        measure(job_for(server.url, concurrency=3, requests=12))
    assert len({port for _, _, port, _ in server.calls[:3]}) == 3


def test_the_server_sees_the_whole_concurrency_at_once():
    everyone = threading.Barrier(150, timeout=60)

    def answer(call):
        everyone.wait()
        whole_stream(call)

    with serving(answer) as server:
        assert measure(job_for(server.url, concurrency=150, requests=150)).completed == 150


def test_answers_that_are_not_streamed_are_said_to_be():
    answer = event(" word" * 4, "length", usage={"completion_tokens": 4})
    with serving(lambda call: call.stream(answer, DONE)) as server:
        result = measure(job_for(server.url, concurrency=1))
    assert "tpot_p50_ms" not in result.metrics
    assert any("4 of 4 answers came in one piece" in note for note in result.notes)


def test_connections_are_reused():
    with serving() as server:
        measure(job_for(server.url, concurrency=1, requests=10))
    assert len({port for _, _, port, _ in server.calls}) < 5


@pytest.mark.parametrize("delay_s", [0, 0.005])
def test_a_server_that_closes_unannounced_after_each_answer_loses_no_request(delay_s):
    def answer(call):
        whole_stream(call)
        time.sleep(delay_s)
        call.close_connection = True

    with serving(answer) as server:
        result = measure(job_for(server.url, concurrency=4, requests=40))
    assert (result.completed, len(server.calls)) == (40, 40)


def test_a_server_that_closes_idle_connections_loses_no_request():
    with serving(idle_s=0.3) as server:
        result = measure(job_for(server.url, rate=2.5, burstiness=1e6, requests=3))
    assert (result.completed, len(server.calls)) == (3, 3)


def test_a_request_that_was_read_and_dropped_fails_and_is_not_sent_again():
    def answer(call):
        call.close_connection = call.number % 5 == 0
        return call.close_connection or whole_stream(call)

    with serving(answer) as server:
        result = measure(job_for(server.url, concurrency=1, requests=20))
    assert result.errors == {"the connection closed with no answer": 4}
    assert (len(server.calls), result.metrics["error_rate_pct"]) == (20, 20)


def test_a_stream_ends_at_its_marker_though_the_server_holds_on():
    def answer(call):
        call.begin()
        call.send(event() * 4 + DONE)
        call.hang()

    with serving(answer, http="1.0") as server:
        assert measure(job_for(server.url)).completed == 4


def test_a_prompt_larger_than_the_socket_buffers_arrives_whole():
    with serving() as server:
        assert measure(job_for(server.url, requests=1, prompt_tokens=1_000_000)).completed == 1
    assert len(prompts_of(server)[0].split()) == 1_000_000


def test_several_urls_are_loaded_in_turn():
    with serving() as one, serving() as other:
        result = measure(job_for(one.url, other.url, requests=7))
    assert result.requests_per_instance == (len(one.calls), len(other.calls)) == (4, 3)


@pytest.mark.parametrize(("models", "sent"), [(["first", "second"], "first"), (None, None)])
def test_with_no_model_the_listed_one_is_used_if_there_is_one(models, sent):
    with serving(models=models) as server:
        assert measure(job_for(f"{server.url}/v1/", model=None)).completed == 4
    assert {(body.get("model"), path) for body, *_, path in server.calls} == {
        (sent, "/v1/completions")
    }


def test_generate_is_sent_only_sampling_parameters():
    with serving(lambda call: call.stream(b'{"text": [" a b c d"]}\0')) as server:
        assert measure(job_for(server.url, protocol="generate")).output_tokens == 16
    body = server.calls[0][0]
    assert set(body) == {"prompt", "stream", "max_tokens", "temperature", "ignore_eos"}


def test_a_seed_repeats_its_requests_and_warm_up_sends_others():
    with serving() as server:
        job = job_for(server.url, concurrency=1, warmup_requests=4)
        assert [load(job).completed for load in (warm_up, measure, measure)] == [4, 4, 4]
    prompts = prompts_of(server)
    assert prompts[4:8] == prompts[8:]
    assert len(set(prompts)) == 8


def test_an_open_loop_sends_without_waiting_for_answers():
    everyone = threading.Barrier(20, timeout=60)

    def answer(call):
        everyone.wait()
        whole_stream(call)

    with serving(answer) as server:
        result = measure(job_for(server.url, rate=100, requests=20))
    assert result.completed == 20
    # Latencies start at the due times, whenever the requests really left.
    assert result.samples["start_s"][-1] == pytest.approx(0.19)
    assert result.samples["send_delay_ms"].min() >= 0
    assert result.samples["ttft_ms"][0] > 190


def test_arrival_times_are_the_kernels_however_late_the_client_reads():
    written = threading.Event()
    moments_s = []

    class Distraction(threading.Event):
        def is_set(self):
            if server.calls and not moments_s[1:]:
                written.wait()
                time.sleep(0.5)
                moments_s.append(time.time())
            return False

    def answer(call):
        time.sleep(0.2)
        call.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + event() + DONE)
        moments_s.append(time.time())
        written.set()
        call.hang()

    with serving(answer) as server:
        result = measure(job_for(server.url, requests=1, output_tokens=1), Distraction())
    written_s, read_s = moments_s
    assert result.started_s + result.metrics["ttft_mean_ms"] / 1000 < written_s + 0.1 < read_s
    assert result.client_limited
    assert "The client limited this load" in result.notes[-1]


def test_goodput_counts_only_requests_within_every_limit():
    def answer(call):
        time.sleep(1.0 * (call.number == 1))
        whole_stream(call)

    with serving(answer) as server:
        result = measure(job_for(server.url, goodput_ttft_ms=990, goodput_e2e_ms=60_000))
    assert result.metrics["goodput_per_s"] == pytest.approx(result.metrics["requests_per_s"] * 0.75)


def test_samples_hold_a_row_for_each_request(tmp_path, ignoring_stalls):
    def answer(call):
        return call.reply(500, "no") if call.number == 2 else whole_stream(call)

    with serving(answer) as server:
        result = measure(job_for(server.url, concurrency=1))
    result.save_samples(tmp_path / "samples.npz")
    samples = np.load(tmp_path / "samples.npz")
    assert samples["output_tokens"].tolist() == [4, 0, 4, 4]
    assert np.isnan(samples["ttft_ms"]).tolist() == [False, True, False, False]
    assert len(samples["itl_ms"]) == (samples["chunks"][[0, 2, 3]] - 1).sum() == 9
    assert result.started_s < result.draining_s < result.ended_s <= time.time()


@pytest.mark.parametrize("cores", [1, 8])
def test_cancelling_ends_a_load_that_would_hang(monkeypatch, cores):
    monkeypatch.setattr(client, "usable_cores", lambda: cores)
    cancelled = threading.Event()

    def answer(call):
        cancelled.set()
        call.hang()

    before = psutil.Process().children()
    with serving(answer) as server, pytest.raises(Cancelled):
        measure(job_for(server.url, concurrency=301, requests=301, stall_timeout_s=900), cancelled)
    assert psutil.Process().children() == before


def test_many_streams_are_shared_among_processes(monkeypatch):
    monkeypatch.setattr(client, "usable_cores", lambda: 8)
    children = set()

    def answer(call):
        if call.number == 1:
            children.update(psutil.Process().children())
        whole_stream(call)

    before = set(psutil.Process().children())
    with serving(answer, backlog=512) as one, serving(backlog=512) as other:
        result = measure(job_for(one.url, other.url, concurrency=301, requests=400))
    assert len(children - before) == 2
    assert (result.completed, result.requests_per_instance) == (400, (200, 200))
    assert set(Counter(prompts_of(one) + prompts_of(other)).values()) == {1}


def test_a_process_of_the_client_that_dies_is_reported(monkeypatch):
    monkeypatch.setattr(client, "usable_cores", lambda: 8)
    before = set(psutil.Process().children())

    def answer(call):
        if call.number == 1:
            for child in set(psutil.Process().children()) - before:
                child.kill()
        whole_stream(call)

    with serving(answer, backlog=512) as server, pytest.raises(PerfciError, match="client died"):
        measure(job_for(server.url, concurrency=301, requests=4000))


def test_no_socket_is_left_open():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
        measure(job_for(f"127.0.0.1:{silent.getsockname()[1]}", stall_timeout_s=0.1))
        assert len(os.listdir("/proc/self/fd")) <= before  # noqa: PTH208


@pytest.fixture
def certificate(tmp_path):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    path = tmp_path / "server.pem"
    path.write_bytes(
        builder.add_extension(loopback, False).sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    tls_context.cache_clear()
    yield path, context
    tls_context.cache_clear()


@pytest.mark.parametrize("http", ["1.0", "1.1"])
def test_a_key_goes_over_tls_to_a_trusted_server(certificate, monkeypatch, http):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
    with serving(tls=certificate[1], http=http, models=["m"]) as server:
        job = job_for(server.url, api_key="k-1", model=None, requests=20, prompt_tokens=9000)
        assert measure(job).completed == 20
    sent = {(body["model"], headers["Authorization"]) for body, headers, *_ in server.calls}
    assert sent == {("m", "Bearer k-1")}


def test_an_untrusted_certificate_gets_no_request(certificate):
    with serving(tls=certificate[1]) as server:
        result = measure(job_for(server.url, api_key="k-1"))
    assert (result.failed, server.calls) == (4, [])
    assert any("self-signed certificate" in words for words in result.errors)


@pytest.mark.parametrize(
    "url", ["", "ftp://127.0.0.1", "http://127.0.0.1:port", "http://[", "http://a:b@127.0.0.1:1"]
)
def test_what_is_not_a_servers_root_is_bad_input(url):
    with pytest.raises(BadInput):
        measure(job_for(url))


def test_a_key_cannot_add_a_header():
    with serving() as server, pytest.raises(BadInput, match="API key"):
        measure(job_for(server.url, api_key="key\r\nX-Other: 1"))
