from perfci.system.home import home_dir


def mode_of(path):
    return path.stat().st_mode & 0o7777


def test_a_home_is_private_whether_it_is_new_or_old(perfci_home):
    assert mode_of(home_dir("trials").parent) == 0o700
    perfci_home.chmod(0o755)
    assert mode_of(home_dir()) == 0o700


def test_a_shared_folder_is_left_open_and_closed_one_level_down(perfci_home):
    perfci_home.mkdir()
    perfci_home.chmod(0o1777)
    home_dir("trials", "0000")
    assert (mode_of(perfci_home), mode_of(perfci_home / "trials")) == (0o1777, 0o700)
