from workers.placement.cores import Cores, split_cores


def test_the_client_gets_whole_cores_of_its_own():
    two_threads_each = {cpu: f"core {cpu % 8}" for cpu in range(16)}
    cores = split_cores(two_threads_each)
    assert cores.client == {6, 7, 14, 15}
    assert cores.servers == set(range(16)) - cores.client


def test_a_small_host_shares_all_its_cores():
    assert split_cores({cpu: f"core {cpu % 4}" for cpu in range(8)}) == Cores()
