import pytest

from perfci.errors import BadInput
from workers.placement import local
from workers.placement.local import locked_gpus, parse_gpus


def test_gpu_lists_take_ranges():
    assert parse_gpus("0-2, 6") == (0, 1, 2, 6)
    assert parse_gpus("none") == ()


@pytest.mark.parametrize("text", ["", "a", "3-1", "0-99999999", "-1", "0,,1"])
def test_an_unreadable_gpu_list_is_bad_input(text):
    with pytest.raises(BadInput, match="--gpus"):
        parse_gpus(text)


def test_two_runs_never_share_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "GPU_LOCKS", tmp_path)

    def give_up():
        raise TimeoutError

    def reserve():
        return locked_gpus("01234", 2, give_up)

    with reserve() as first, reserve() as second:
        assert (first, second) == (("0", "1"), ("2", "3"))
        with pytest.raises(TimeoutError), reserve():
            pass
    with reserve() as again:
        assert again == ("0", "1")
