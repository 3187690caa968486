from tests.support.packages import write_wheel


def test_a_pin_drops_what_only_the_other_release_needs(repository, index, environment_of):
    """vLLM's releases pin their kernels, whose own packages come and go."""
    write_wheel(index, "tool", "2.0", {})
    write_wheel(index, "kernels", "2.0", {}, ["tool==2.0"])
    write_wheel(index, "engine", "1.0", {}, ["tool==1.0"])
    write_wheel(index, "engine", "2.0", {}, ["kernels"])
    keys = 'install = ["engine", OFFLINE]'
    packages = environment_of(repository.commit(), keys, {"engine": "1.0"}).inventory.packages
    assert packages.keys() == {"python", "engine", "tool"}
