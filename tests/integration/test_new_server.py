"""A world outlives its server, on a host that lives on. tests/cluster loses the host too."""

import json
import os
import signal

import pytest

from harness import PATIENCE, wait_for
from harness.process import is_alive
from harness.puppets import PUPPET, Puppets

TAKEOVER = "has taken over"
PEER_ERROR = (
    "Traceback (most recent call last):\n  train()\nRuntimeError: Connection closed by peer"
)


@pytest.fixture
def puppets(sandbox):
    return Puppets(sandbox)


def world_id(local):
    """Each test has its own: the id decides the ports, and a killed server's are slow to free."""
    return f"w{os.getpid()}-{local.sandbox.directory.name}"


def launch(local, *flags, count=3, rdzv="127.0.0.1"):
    world = [
        "--rdzv",
        rdzv,
        "--world-id",
        world_id(local),
        "--world-size",
        count,
        "--heartbeat",
        "500ms",
    ]
    return [
        local.start(["sdrv-client", *world, "--rank", rank, *flags, "--", PUPPET])
        for rank in range(count)
    ]


def kill_server(local):
    pid = local.status(world_id(local))["pid"]
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not is_alive(pid), "the server to die")


def log_of(members):
    return "".join(member.stderr for member in members)


def test_no_trainer_notices_in_exec_mode(local, puppets):
    members = launch(local)
    ranks = puppets.wait(3)
    before = local.wait_for_world(world_id(local), state="running")

    kill_server(local)

    assert (
        local.wait_for_world(world_id(local), state="running")["created_ms"] == before["created_ms"]
    )
    listed = json.loads(local.run(["sdrv-ctl", "ranks", world_id(local), "--json"]).stdout)["ranks"]
    assert [row["pid"] for row in listed] == [rank.pid for rank in ranks]
    assert [rank.signals for rank in ranks] == [[]] * 3
    local.run(["sdrv-ctl", "abort", world_id(local)])
    ranks.wait_for_signal("TERM")
    assert log_of(members).count(TAKEOVER) == 1


def test_restarts_and_history_go_on_through_two_servers(local, puppets):
    members = launch(local, "--max-restarts", 2, "--grace", "100ms")
    puppets.wait(3)[1].exit(5)
    second = puppets.wait(3, attempt=1)

    kill_server(local)
    wait_for(lambda: TAKEOVER in log_of(members), "a new server")
    assert [rank.signals for rank in second] == [[]] * 3
    second[2].exit(6)
    third = puppets.wait(3, attempt=2)
    kill_server(local)
    third[0].exit(7)  # While there is no server.

    for member in members:
        member.wait(7)
    assert "--max-restarts 2 is used up" in log_of(members)
    local.sandbox.wait_until_empty()
    (report,) = json.loads(local.run(["sdrv-ctl", "report", world_id(local), "--json"]).stdout)[
        "worlds"
    ]
    assert [failure["exit_code"] for failure in report["earlier_attempts"]] == [5, 6]
    assert report["first_failure"]["exit_code"] == 7


def test_a_lost_store_costs_an_attempt_but_no_restart(local, puppets):
    members = launch(local, "--supervise", "--store", "server", "--grace", "100ms")
    puppets.wait(3)

    kill_server(local)

    puppets.wait(3, attempt=1).exit()
    for member in members:
        member.wait()
    assert "the store was lost too, so the ranks start again" in log_of(members)


def test_a_silent_host_costs_no_restart_though_the_server_that_knew_of_it_is_lost(local, puppets):
    world = [
        "--rdzv",
        "127.0.0.1",
        "--world-id",
        world_id(local),
        "--nodes",
        "2:3",
        "--heartbeat",
        "500ms",
    ]
    trainer = ["sh", "-c", f'"$0" --stubborn || {{ echo "{PEER_ERROR}" >&2; exit 1; }}', PUPPET]
    client = ["sdrv-client", *world, "--grace", "1h", "--tee"]
    members = [local.start([*client, "--hostname", host, "--", *trainer]) for host in "abc"]
    ranks = puppets.wait(3)
    members[2].send_signal(signal.SIGSTOP)
    wait_for(lambda: "TERM" in ranks[0].signals, "the server to give the silent host up")

    kill_server(local)
    ranks[2].exit(1)
    wait_for(lambda: not ranks[2].alive, "the silent host's rank to fail")
    members[2].send_signal(signal.SIGCONT)
    wait_for(lambda: TAKEOVER in log_of(members), "a new server")
    ranks[0].exit()
    ranks[1].exit()

    wait_for(lambda: len(puppets.attempts()) > 1, "another attempt")
    assert "restart 1 of" not in log_of(members)


def test_without_supervision_the_log_says_what_a_lost_store_means(local, puppets):
    members = launch(local, "--store", "server")
    ranks = puppets.wait(3)

    kill_server(local)

    wait_for(lambda: "a rank that still needs it will fail" in log_of(members), "the line")
    assert all(rank.alive for rank in ranks)


def test_members_that_may_not_spawn_wait_for_their_server_to_come_back(local, puppets):
    server = local.start_server()
    flags = ["--no-spawn", "--max-restarts", 1, "--grace", "100ms"]
    members = launch(local, *flags, rdzv=server.endpoint)
    ranks = puppets.wait(3)

    local.run(["sdrv-ctl", "stop", "--rdzv", server.endpoint])
    server.process.wait()
    members[0].wait_for_output("lost the server; the trainers go on")
    assert not local.sandbox.pids("sdrv-server")
    upgraded = local.start_server("--port", server.port)

    local.wait_for_world(upgraded, state="running")
    ranks[0].exit(1)
    puppets.wait(3, attempt=1).exit()
    for member in members:
        member.wait()


def test_members_leave_a_standing_servers_port_free(local, puppets):
    server = local.start_server()
    members = launch(local, "--supervise", rdzv=server.endpoint)
    puppets.wait(3)

    server.process.kill()

    wait_for(lambda: TAKEOVER in log_of(members), "a new server")
    assert local.start_server("--port", server.port).port == server.port


def test_a_replacement_that_comes_before_the_others_are_back_joins_their_world(local, puppets):
    flags = ["--max-restarts", 1, "--grace", "100ms"]
    *survivors, lost = launch(local, *flags)
    puppets.wait(3)
    for member in survivors:
        member.send_signal(signal.SIGSTOP)
    kill_server(local)
    lost.kill()
    replacement = local.start(lost.argv)
    local.wait_for_world(world_id(local), state="assembling", joined=1)

    for member in survivors:
        member.send_signal(signal.SIGCONT)

    puppets.wait(3, attempt=1).exit()
    for member in [*survivors, replacement]:
        member.wait()


def test_a_member_that_is_no_majority_does_not_wait_long_after_its_trainer(local, puppets):
    survivor, lost = launch(local, "--supervise", "--timeout", "1h", count=2)
    ranks = puppets.wait(2)
    lost.send_signal(signal.SIGSTOP)
    kill_server(local)

    ranks[0].exit()

    survivor.wait(timeout=PATIENCE / 2)  # 200 heartbeats would be 100 s.


def test_a_jobs_server_that_is_stopped_stays_so(local, puppets):
    members = launch(local, "--supervise")
    ranks = puppets.wait(3)

    local.run(["sdrv-ctl", "stop", world_id(local)])

    members[0].wait_for_output("lost the server; the trainers go on")
    ranks.exit()
    for member in members:
        member.wait()
    assert TAKEOVER not in log_of(members)
