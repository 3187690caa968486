import pytest

from perfci.system.atomic_write import write_durably


def test_a_write_that_breaks_off_leaves_the_old_file_and_no_draft(tmp_path):
    def chunks():
        yield b"half"
        raise OSError("no room")

    write_durably(tmp_path / "file", [b"o", b"ld"])

    with pytest.raises(OSError, match="no room"):
        write_durably(tmp_path / "file", chunks())

    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("file", b"old")]
