"""Host lists mean what they mean to scontrol."""

import random
import re

import pytest


def random_group(rng):
    def item():
        low = rng.choice([0, 1, 7, 8, 9, 10, 97, 99, 998])
        text = f"{low:0{rng.randint(1, 4)}}"
        return rng.choice([text, f"{text}-{low + rng.randint(0, 3):0{rng.randint(1, 4)}}"])

    return f"[{','.join(item() for _ in range(rng.randint(1, 3)))}]"


def random_entry(rng):
    words = ["n", "gpu", "r1n", "ip-10-0-", "a.b", "x_", "c0", "10.0.0."]
    groups = [rng.choice(words) + random_group(rng) for _ in range(rng.choice([0, 1, 1, 1, 2, 3]))]
    return "".join(groups) or rng.choice(["login", "n7", "n007", "gpu-a.example"])


def random_list(rng):
    entries = [random_entry(rng) for _ in range(rng.randint(1, 5))]
    return "".join(entry + rng.choice([",", ",", " ", ",,"]) for entry in entries)[:-1]


def dry_run(host, host_list, status=0):
    step = {"JOB_ID": 1, "STEP_ID": 0, "PROCID": 0, "STEP_NUM_TASKS": 9, "STEP_NODELIST": host_list}
    env = {f"SLURM_{name}": value for name, value in step.items()}
    return host.run(["sdrv-client", "--dry-run", "--", "true"], env=env, status=status)


@pytest.mark.parametrize("seed", range(3))
def test_generated_lists_expand_as_scontrol_expands_them(cluster, local, seed):
    def expand(host_list):
        return cluster.run(["scontrol", "show", "hostnames", host_list]).stdout.split()

    rng = random.Random(seed)
    for _ in range(25):
        host_list = random_list(rng)
        parsed = re.search(r"^hosts: (.*)$", dry_run(local, host_list).stdout, re.MULTILINE)[1]
        assert expand(parsed) == expand(host_list), host_list


def test_lists_that_scontrol_refuses_are_refused(cluster, local):
    for host_list in ["n[3-1]", "n[]", "n[1,]", "n[a-c]", "n[1-5:2]", "n[[1-2]]"]:
        assert not cluster.run(["scontrol", "show", "hostnames", host_list], status=None).stdout
        assert "SLURM_STEP_NODELIST" in dry_run(local, host_list, status=2).stderr


def test_a_list_of_trillions_is_refused_with_the_limit(local):
    assert "262144" in dry_run(local, "a[1-60000]b[1-60000]c[1-60000]", status=2).stderr
