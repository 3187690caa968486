import pytest

from workers.servers.llumnix import instances_serving


@pytest.mark.parametrize(
    ("log", "count"),
    [
        (b"INFO api_server.py:9] Uvicorn running", None),
        (b"num_instances: 1, instances: {'a'}\nnum_instances: 2, instances: {'a', 'b'}", 2),
        (b"num_instances: 1, instances: {'a'}\nnum_instances: 0, instances: set()", 0),
        (b"Init Llumnix components done, 3 instances are ready, instance_ids: []", 3),
        # A data-parallel group counts its own members, in a list.
        (b"num_instances: 5, instances: {'a'}\nnum_instances: 1, instances: ['e']", 5),
    ],
)
def test_the_logs_last_word_says_how_many_instances_serve(log, count):
    assert instances_serving(log) == count
