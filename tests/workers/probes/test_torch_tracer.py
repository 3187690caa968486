import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.processes import eventually
from workers.probes import torch_tracer
from workers.probes.torch_tracer import tracing_torch


@pytest.mark.parametrize(
    ("status", "traced", "notes"), [(200, True, 0), (404, False, 1), (500, False, 1)]
)
def test_a_torch_trace_is_bounded_and_taken_only_where_offered(
    tmp_path, status, traced, notes, monkeypatch
):
    monkeypatch.setattr(torch_tracer, "SETTLE_S", 0.05)
    monkeypatch.setattr(torch_tracer, "MAX_TRACE_S", 0.05)
    (traces := tmp_path / "traces").mkdir()
    (written := tmp_path / "written").mkdir()
    for name in ("rank0", "rank1", "host.async_llm"):
        (written / f"{name}.json").write_text(name)
    routes = []

    class Engine(BaseHTTPRequestHandler):
        def do_POST(self):
            if self.path == "/stop_profile":
                # As in vLLM, the trace comes after the answer.
                threading.Timer(0.3, written.rename, [traces / "run"]).start()
            routes.append(self.path)
            self.send_response(status)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Engine) as engine:
        threading.Thread(target=engine.serve_forever, args=[0.01]).start()
        try:
            with tracing_torch(f"http://127.0.0.1:{engine.server_port}", traces) as tracer:
                eventually(lambda: len(routes) == 1 + traced)
        finally:
            engine.shutdown()
    assert len(tracer.notes) == notes
    kept = [gzip.decompress(file) for file in tracer.files]
    assert kept == ([b"rank0", b"rank1"] if traced else [])
