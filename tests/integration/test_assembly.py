"""Worlds of members started by hand, and what bad input costs."""

import signal
import socket

import pytest

from harness.members import OBEDIENT, Members, only_line

PRINT_PLACE = ["sh", "-c", "echo $RANK $LOCAL_RANK $NODE_RANK $MASTER_ADDR:$MASTER_PORT"]


def test_the_server_hands_out_ranks_host_by_host_in_natural_order(local):
    world = Members(local, local.start_server(), 4)
    hosts = ["n10", "n9", "n10", "n9"]
    members = [world.start(None, "--hostname", host, trainer=PRINT_PLACE) for host in hosts]
    places = sorted(
        (*m.wait().stdout.split(), host) for m, host in zip(members, hosts, strict=True)
    )
    assert [(*place[:3], place[4]) for place in places] == [
        ("0", "0", "0", "n9"),
        ("1", "1", "0", "n9"),
        ("2", "0", "1", "n10"),
        ("3", "1", "1", "n10"),
    ]
    assert len({place[3] for place in places}) == 1
    assert [member.stderr for member in members] == [""] * 4


def test_a_client_waits_for_a_server_that_starts_later(local):
    first = local.start_server()
    world = Members(local, first, 1)
    first.process.kill()
    member = world.start().wait_for_output("connection refused")
    local.start_server("--port", first.port)
    member.wait()


def test_a_member_that_dies_before_the_start_frees_its_place(local):
    world = Members(local, local.start_server(), 3)
    survivor, victim = world.start(0, trainer=PRINT_PLACE), world.start(1)
    world.wait_for(joined=2, state="assembling", missing_ranks="2", first_failure=None)
    victim.kill()
    world.wait_for(joined=1, missing_ranks="1-2")
    assert survivor.stdout == ""
    for member in [survivor, world.start(1), world.start(2)]:
        member.wait()


def test_bad_members_get_one_line_and_the_world_forms_without_them(local):
    world = Members(local, local.start_server(), 2)
    first = world.start(0, "--hostname", "alpha")
    world.wait_for(joined=1)
    duplicate = only_line(world.start(0, "--hostname", "beta").wait(1))
    assert all(word in duplicate for word in ("duplicate rank 0", "alpha", "beta"))
    disagreement = only_line(world.start(1, "--world-size", 3).wait(1))
    assert all(words in disagreement for words in ("world size 3", "world size 2"))
    assert "SDRV_TOKEN" in only_line(world.start(1, env={"SDRV_TOKEN": "wrong"}).wait(1))
    world.start(1).wait()
    first.wait()


def test_one_member_too_many(local):
    world = Members(local, local.start_server(), 2)
    ranks = world.start_obedient(2)
    assert "one too many" in only_line(world.start().wait(1))
    assert [rank.returncode for rank in ranks] == [None, None]


def test_a_second_local_launch_with_the_same_id_is_no_spare(local):
    launch = ["sdrv-client", "--nproc_per_node", 2, "--world-id", "q", "--"]
    local.start([*launch, *OBEDIENT]).wait_for_output("started", count=2)
    assert "one too many" in only_line(local.run([*launch, "true"], status=1))


def test_a_flag_beats_the_variable_of_its_rival(local):
    launch = ["sdrv-client", "--nodes", 1, "--", "printenv", "WORLD_SIZE"]
    assert local.run(launch, env={"SDRV_WORLD_SIZE": 4}).stdout == "1\n"


def test_a_timeout_names_the_missing_ranks_once_and_the_id_can_be_used_again(local):
    world = Members(local, local.start_server(), 6)
    patient = world.start(0)
    world.wait_for(joined=1)
    hasty = world.start(4, "--timeout", "1s")
    log = patient.wait(1).stderr + hasty.wait(1).stderr
    assert log.count("timed out after 1s: 2 of 6 ranks joined; missing ranks 1-3,5\n") == 1
    for member in [world.start(rank) for rank in range(6)]:
        member.wait()


@pytest.mark.parametrize(
    ("content", "mode", "status", "reason"),
    [
        (None, None, 127, "no such file"),
        ("#!/bin/sh\n", 0o644, 126, "permission denied"),
        ("#!/bin/sh\r\n", 0o755, 126, "Windows line endings"),
    ],
)
def test_a_command_that_cannot_run_is_told_to_the_whole_world(local, content, mode, status, reason):
    if content:
        (local.sandbox.directory / "train").write_text(content)
        (local.sandbox.directory / "train").chmod(mode)
    world = Members(local, local.start_server(), 3)
    early = world.start(0, "--hostname", "n0")
    world.wait_for(joined=1)
    culprit = world.start(1, "--hostname", "n1", trainer=["./train"]).wait(status)
    late = world.start(2, "--hostname", "n2")
    for member in (early, culprit, late):
        line = member.wait(status).stderr.splitlines()[-1]
        assert "rank 1 on n1: cannot run './train'" in line
        assert reason in line


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--rdzv", "", "--", "true"], "--rdzv: the endpoint is empty"),
        (["--rdzv=", "--", "true"], "--rdzv: the endpoint is empty"),
        (["--rdzv", "localhost:99999", "--", "true"], "port from 1 to 65535"),
        (["--timeout", "soon", "--", "true"], "--timeout: 'soon' is not a duration"),
        (["--store", "disk", "--", "true"], "not one of trainer, server"),
        (["--wrold-size", "2", "--", "true"], "--wrold-size"),
        (["--", "echo", "{sdrv.NOPE}"], "{sdrv.NOPE} names no variable"),
        (["--iface", "nope0", "--", "true"], "no such interface"),
        (["--token-file", "absent", "--", "true"], "--token-file: cannot read absent"),
        (["--reserve-port", "PATH", "--", "true"], "PATH has a meaning already"),
        ([], "no command"),
    ],
)
def test_usage_errors(local, words, cause):
    assert cause in only_line(local.run(["sdrv-client", "--world-size", "1", *words], status=2))


def test_the_second_call_of_a_rank_belongs_to_the_second_world(local):
    world = Members(local, local.start_server(), 2)
    ranks = world.start_obedient(2)
    world.tell_to_exit(0, 0)
    ranks[0].wait()
    second = world.start(0, trainer=["echo", "second"])
    world.wait_for(state="assembling", joined=1)
    world.wait_for(state="running")
    world.tell_to_exit(1, 0)
    ranks[1].wait()
    world.start(1).wait()
    assert second.wait().stdout == "second\n"


def test_reserved_ports_are_held_until_the_trainer_ends_yet_can_be_taken_over(local):
    world = Members(local, local.start_server(), 1, flags=["--reserve-port", "EXTRA"])
    script = "echo $MASTER_PORT {sdrv.EXTRA} ports; " + OBEDIENT[-1]
    member = world.start(0, trainer=["sh", "-c", script]).wait_for_output("started")
    ports = [int(word) for word in member.stdout.split()[:2]]
    assert ports[0] != ports[1]
    for port in ports:
        rival = ["sdrv-client", "--world-size", 1, "--port-range", f"{port}-{port}", "--", "true"]
        assert "--port-range" in only_line(local.run(rival, status=1))
        with socket.socket() as pytorch:
            pytorch.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            pytorch.bind(("127.0.0.1", port))


def test_a_stopped_server_never_shares_its_world_with_a_new_one(local):
    server = local.start_server()
    meeting = ["--rdzv", f"127.0.0.1:{server.port}", "--world-id", "w", "--world-size", 2]
    server.process.send_signal(signal.SIGSTOP)
    first = local.start(["sdrv-client", "-v", *meeting, "--", *PRINT_PLACE])
    first.wait_for_output("started a server")
    server.process.send_signal(signal.SIGCONT)
    second = local.run(["sdrv-client", *meeting, "--", *PRINT_PLACE])
    assert first.wait().stdout.split()[-1] == second.stdout.split()[-1]
    assert local.status(server)["worlds"] == []
