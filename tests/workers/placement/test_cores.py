import uuid

from workers.placement.cores import Cores, split_cores, take_core


def test_the_client_gets_whole_cores_of_its_own():
    two_threads_each = {cpu: f"core {cpu % 8}" for cpu in range(16)}
    cores = split_cores(two_threads_each)
    assert cores.client == {6, 7, 14, 15}
    assert cores.servers == set(range(16)) - cores.client


def test_a_small_host_shares_all_its_cores():
    assert split_cores({cpu: f"core {cpu % 4}" for cpu in range(8)}) == Cores()


def test_two_workers_on_one_host_give_their_clients_different_cores():
    host = {cpu: uuid.uuid4().hex for cpu in range(16)}

    first, second = (split_cores(host, take_core).client for _ in range(2))

    assert (first, second) == ({14, 15}, {12, 13})
