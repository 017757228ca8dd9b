"""Restarts, spares and elastic worlds. Each supervisor poses as a host of its own."""

import re
import signal

import pytest

from harness.puppets import PUPPET, Attempt, Puppets


class Fleet:
    """Supervisors of one world, with two ranks each."""

    def __init__(self, local):
        self._local = local
        self._server = local.start_server()

    def join(self, host, *flags, command=(PUPPET,)):
        meeting = ["--rdzv", self._server.endpoint, "--world-id", "w", "--hostname", host]
        client = ["sdrv-client", *meeting, "--nproc-per-node", 2, *flags]
        return self._local.start([*client, "--", *command], env={"HOST": host})

    def wait_for_joined(self, ranks):
        self._local.wait_for_world(self._server, joined=ranks)

    def wait_for_spare(self, host):
        self._local.wait_for_world(self._server, spare_hosts=host)


@pytest.fixture
def fleet(local):
    return Fleet(local)


@pytest.fixture
def puppets(sandbox):
    return Puppets(sandbox)


def finish(ranks, *supervisors):
    ranks.exit()
    for supervisor in supervisors:
        supervisor.wait()


@pytest.mark.parametrize("store", ["trainer", "server"])
def test_a_restart_keeps_the_ranks_and_changes_the_port(fleet, puppets, store):
    flags = ["--nodes", 2, "--max-restarts", 1, "--store", store]
    supervisors = [fleet.join(host, *flags) for host in ("n1", "n2")]
    first = puppets.wait(4)

    first[2].exit(3)

    second = puppets.wait(4, attempt=1)
    assert not any(rank.alive for rank in first)
    assert second.column("HOST") == first.column("HOST") == ["n1", "n1", "n2", "n2"]
    assert second.column("TORCHELASTIC_MAX_RESTARTS") == ["1"] * 4
    (port,) = set(second.column("MASTER_PORT"))
    assert port not in first.column("MASTER_PORT")
    finish(second, *supervisors)


def test_failures_that_come_together_use_one_restart(fleet, puppets):
    flags = ["--nodes", 2, "--max-restarts", 1]
    stubborn = [PUPPET, "--stubborn"]
    supervisors = [fleet.join(host, *flags, command=stubborn) for host in ("n1", "n2")]

    puppets.wait(4).exit(3)

    finish(puppets.wait(4, attempt=1), *supervisors)
    assert supervisors[0].stderr.count("first failure") == 1
    assert supervisors[0].stderr.count("restarting") == 1


def test_a_crash_loop_backs_off_and_ends_with_the_last_status(local):
    crash = "date +%s.%N; exit $((10 + TORCHELASTIC_RESTART_COUNT))"
    client = ["sdrv-client", "--nproc-per-node", 1, "--max-restarts", 3]

    run = local.run([*client, "--", "sh", "-c", crash], status=13)

    pauses = re.findall(r"restarting as attempt \d(?: in (\S+))? \(", run.stderr)
    assert pauses == ["", "250ms", "500ms"]
    starts = [float(line) for line in run.stdout.split()]
    assert starts[3] - starts[1] >= 0.74
    assert "--max-restarts 3 is used up" in run.stderr


def test_a_signal_during_the_back_off_ends_the_job(local):
    client = ["sdrv-client", "--nproc-per-node", 1, "--max-restarts", 100]
    supervisor = local.start([*client, "--", "sh", "-c", "exit 3"])
    supervisor.wait_for_output("in 1s")

    supervisor.send_signal(signal.SIGTERM)

    assert supervisor.wait(status=None).returncode in (3, 143)
    local.sandbox.wait_until_empty()


def two_nodes_and_a_spare(fleet, puppets, *flags):
    seated = [fleet.join(host, "--nodes", 2, *flags) for host in ("n1", "n2")]
    ranks = puppets.wait(4)
    spare = fleet.join("n3", "--nodes", 2, *flags)
    fleet.wait_for_spare("n3")
    return ranks, *seated, spare


def test_an_unused_spare_exits_with_the_world(fleet, puppets):
    ranks, *supervisors = two_nodes_and_a_spare(fleet, puppets)

    finish(ranks, *supervisors)

    said = [supervisor.stderr.rpartition(": ")[2] for supervisor in supervisors]
    assert said == ["", "", "this node waits as a spare\n"]
    assert puppets.attempts() == [0]


def test_a_spare_takes_a_dead_nodes_ranks_and_uses_no_restart(fleet, puppets):
    _, n1, n2, n3 = two_nodes_and_a_spare(fleet, puppets, "--max-restarts", 1)

    n1.kill()

    second = puppets.wait(4, attempt=1)
    assert second.column("HOST") == ["n3", "n3", "n2", "n2"]
    second[0].exit(1)
    finish(puppets.wait(4, attempt=2), n2, n3)
    assert "(restart 1 of 1)" in n2.stderr


def test_a_node_that_went_silent_comes_back_as_a_spare(fleet, puppets):
    first, n1, n2, n3 = two_nodes_and_a_spare(fleet, puppets, "--heartbeat", "500ms")
    n2.send_signal(signal.SIGSTOP)
    second = puppets.wait(4, attempt=1)
    assert second.column("HOST") == ["n1", "n1", "n3", "n3"]

    n2.send_signal(signal.SIGCONT)

    first.wait_until_dead()
    n1.wait_for_output("n2 is back")
    n3.kill()
    third = puppets.wait(4, attempt=2)
    assert third.column("HOST") == ["n1", "n1", "n2", "n2"]
    finish(third, n1, n2)


def test_silence_ends_nothing_where_no_spare_could_step_in(fleet, puppets):
    n1, n2 = (fleet.join(host, "--nodes", 2, "--heartbeat", "500ms") for host in ("n1", "n2"))
    ranks = puppets.wait(4)

    n2.send_signal(signal.SIGSTOP)
    n1.wait_for_output("has gone silent")
    n2.send_signal(signal.SIGCONT)
    n1.wait_for_output("n2 is back")

    finish(ranks, n1, n2)
    assert [rank.signals for rank in ranks] == [[]] * 4


def test_an_elastic_world_shrinks_and_grows_without_max_restarts(fleet, puppets):
    n1, n2 = (fleet.join(host, "--nodes", "1:2") for host in ("n1", "n2"))
    puppets.wait(4)

    n1.kill()
    shrunk = puppets.wait(2, attempt=1)
    n3 = fleet.join("n3", "--nodes", "1:2")
    grown = puppets.wait(4, attempt=2)

    assert shrunk.column("HOST") == ["n2", "n2"]
    assert [rank.signals for rank in shrunk] == [["TERM"]] * 2
    assert grown.column("HOST") == ["n2", "n2", "n3", "n3"]
    finish(grown, n2, n3)


def test_a_world_below_its_minimum_waits_for_a_replacement(fleet, puppets):
    n1, n2 = (fleet.join(host, "--nodes", 2, "--max-restarts", 1) for host in ("n1", "n2"))
    puppets.wait(4)
    n2.kill()
    n1.wait_for_output("restarting")

    n3 = fleet.join("n3", "--nodes", 2, "--max-restarts", 1)

    finish(puppets.wait(4, attempt=1), n1, n3)


def test_a_preemptible_node_saves_and_leaves_and_a_spare_takes_over(fleet, puppets):
    flags = ["--nodes", 2, "--preemptible", "--grace", "0"]
    n1, n2 = (fleet.join(host, *flags, command=[PUPPET, "--stubborn"]) for host in ("n1", "n2"))
    first = puppets.wait(4)
    n3 = fleet.join("n3", *flags)
    fleet.wait_for_spare("n3")
    staying, leaving = Attempt(first[:2]), Attempt(first[2:])

    n2.send_signal(signal.SIGTERM)
    leaving.wait_for_signal("TERM")
    assert [(rank.alive, rank.signals) for rank in staying] == [(True, [])] * 2
    leaving.exit(143)

    second = puppets.wait(4, attempt=1)
    assert second.column("HOST") == ["n1", "n1", "n3", "n3"]
    finish(second, n1, n2, n3)
    assert "n2 has left after SIGTERM" in n1.stderr
    assert "failure" not in n1.stderr


def test_without_the_flag_term_to_one_node_names_it(fleet, puppets):
    _, n1, n2, _ = two_nodes_and_a_spare(fleet, puppets)

    n2.send_signal(signal.SIGTERM)

    assert "give --preemptible" in n1.wait(143).stderr
    assert puppets.attempts() == [0]


def test_a_warning_during_the_grace_does_not_put_off_kill(local, puppets):
    client = ["sdrv-client", "--nproc-per-node", 2, "--grace", "2s"]
    supervisor = local.start([*client, "--", PUPPET, "--stubborn"])
    culprit, deaf = puppets.wait(2)
    culprit.exit(3)
    Attempt([deaf]).wait_for_signal("TERM")

    supervisor.send_signal(signal.SIGUSR1)

    supervisor.wait(3)


def test_a_warning_before_the_start_has_no_effect(fleet, puppets):
    flags = ["--nodes", 2, "--max-restarts", 1]
    n1 = fleet.join("n1", *flags)
    fleet.wait_for_joined(2)
    n1.send_signal(signal.SIGUSR1)
    n2 = fleet.join("n2", *flags)
    first = puppets.wait(4)

    first[3].exit(3)

    finish(puppets.wait(4, attempt=1), n1, n2)
    assert first[0].signals == ["TERM"]
