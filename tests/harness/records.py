"""Reads what tests/cluster/programs/record wrote: the environment of each rank."""

import re

from harness.waiting import wait_for


def column(ranks, name):
    """One variable of each rank; None where it is unset."""
    return [rank.get(name) for rank in ranks]


def common(ranks, name):
    """A variable on which all ranks must agree."""
    values = set(column(ranks, name))
    assert len(values) == 1, f"the ranks disagree on {name}: {values}"
    return values.pop()


class Records:
    def __init__(self, directory):
        self._directory = directory

    def tags(self):
        return sorted(path.name for path in self._directory.glob("*"))

    def read(self, tag="world"):
        # Grid Engine sets a variable that is not UTF-8.
        texts = [path.read_text(errors="replace") for path in (self._directory / tag).glob("*.env")]
        ranks = [dict(item.split("=", 1) for item in text.split("\0") if item) for text in texts]
        return sorted(ranks, key=lambda rank: int(rank.get("RANK", 0)))

    def wait(self, size, tag="world"):
        wait_for(lambda: len(self.read(tag)) >= size, f"{size} ranks to record '{tag}'")
        return self.world(size, tag)

    def world(self, size, tag="world"):
        """The ranks in order, having checked that they are one whole and consistent world."""
        ranks = self.read(tag)
        assert column(ranks, "RANK") == _counting(size)
        assert common(ranks, "WORLD_SIZE") == str(size)
        assert common(ranks, "MASTER_ADDR")
        assert common(ranks, "MASTER_PORT")
        hosts = {}
        for rank in ranks:
            hosts.setdefault(rank["HOST"], []).append(rank)
        for neighbours in hosts.values():
            assert column(neighbours, "SDRV_LOCAL_RANK") == _counting(len(neighbours))
            assert common(neighbours, "LOCAL_WORLD_SIZE") == str(len(neighbours))
        node_ranks = [common(neighbours, "GROUP_RANK") for neighbours in hosts.values()]
        assert sorted(node_ranks, key=int) == _counting(len(hosts))
        assert common(ranks, "GROUP_WORLD_SIZE") == str(len(hosts))
        return ranks


def _counting(count):
    return [str(number) for number in range(count)]


def assert_all_reduced(output, *hosts):
    """Checks the lines that the real trainers print, given the host of each rank in order."""
    size = len(hosts)
    total = size * (size + 1) // 2
    expected = [f"rank {rank} of {size} on {host}: sum {total}" for rank, host in enumerate(hosts)]
    assert sorted(re.findall(r"rank \d+ of \d+ on \S+: sum \S+", output)) == expected, output
