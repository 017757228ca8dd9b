"""sdrv-server's command line, and how it stands up to peers that misbehave."""

import os
import signal
import socket
import struct

import pytest

from harness import PATIENCE, wait_for
from harness.members import Members, only_line

MAGIC = b"\x93SDRV\r\n\x1a"


def test_an_exact_port_that_is_taken_is_a_clear_error(local):
    port = local.start_server().port
    refusal = only_line(local.run(["sdrv-server", "--port", port], status=1))
    assert f"cannot listen on port {port}: Address already in use" in refusal


def test_bind_and_port_range_hold_for_every_port(isolated):
    server = isolated.start_server("--bind", "127.0.0.1", "--port-range", "4000-4001")
    world = Members(isolated, server, 1, flags=["--store", "server"])
    store_port = int(world.start(trainer=["printenv", "MASTER_PORT"]).wait().stdout)
    assert server.endpoint == f"127.0.0.1:{server.port}"
    assert {server.port, store_port} == {4000, 4001}
    isolated.run(["sdrv-ctl", "--rdzv", f"127.0.0.2:{server.port}", "health"], status=3)


def test_the_endpoint_file_may_be_a_pipe(local):
    os.mkfifo(local.sandbox.directory / "pipe")
    local.start(
        ["sdrv-server", "--bind", "127.0.0.1", "--endpoint-file", "pipe"],
        env={"SDRV_PORT": "tcp://sdrv:1"},
    )
    assert local.run(["cat", "pipe"]).stdout.startswith("127.0.0.1:")
    assert (local.sandbox.directory / "pipe").is_fifo()


def test_a_command_gets_the_endpoint_its_own_limits_and_our_signals(local):
    script = "trap 'exit 7' USR1; echo $SDRV_RDZV limit $(ulimit -Sn); while :; do sleep 0.02; done"
    server = local.start(["sh", "-c", 'ulimit -Sn 300; exec sdrv-server -- sh -c "$0"', script])
    endpoint = server.wait_for_output("limit 300").stdout.split()[0]
    assert local.status("--rdzv", "127.0.0.1:" + endpoint.split(":")[1])["endpoint"] == endpoint
    server.send_signal(signal.SIGUSR1)
    assert server.wait(7).stderr == ""
    local.run(["sdrv-server", "--", "no-such-program"], status=127)


@pytest.mark.parametrize("shell", ["bash", "sh"])
def test_detach_prints_code_in_which_a_job_id_stays_text(local, shell):
    job = "x'; touch owned; '$(touch owned)"
    script = 'eval "$(sdrv-server --detach)" && printenv SDRV_RDZV_JOB'
    assert local.run([shell, "-c", script], env={"SLURM_JOB_ID": job}).stdout == job + "\n"
    assert not (local.sandbox.directory / "owned").exists()
    local.sandbox.wait_until_empty()


def test_the_server_waits_for_its_parent_and_then_for_the_ranks(local):
    parent = local.start(["sleep", "infinity"])
    server = local.start_server("--parent", parent.pid)
    world = Members(local, server, 1)
    world.start_obedient(1)
    parent.kill()
    world.wait_for(state="running")
    world.tell_to_exit(0, 0)
    server.process.wait()


def test_no_auth_must_be_asked_for_on_both_sides(local):
    world = Members(local, local.start_server("--no-auth"), 1)
    assert "--no-auth" in only_line(world.start().wait(1))
    world.start(None, "--no-auth").wait()
    assert not (local.sandbox.state_directory / "key").exists()


def test_the_token_shows_nowhere(local):
    local.sandbox.env["SDRV_TOKEN"] = "open-sesame"
    script = "env; cat /proc/[0-9]*/cmdline 2>/dev/null; true"
    flags = ["--world-size", 1, "--log-level", "debug", "--log-file", "log"]
    member = local.run(["sdrv-client", *flags, "--", "sh", "-c", script])
    log = (local.sandbox.directory / "log").read_text()
    assert "--handover" in member.stdout
    assert "info: listening on" in log or "info: started a server" in log
    assert "open-sesame" not in member.stdout + member.stderr + log


def test_garbage_costs_its_sender_the_connection_and_the_log_a_few_lines(local):
    server = local.start_server()
    world = Members(local, server, 2)
    waiting = world.start(0)
    openings = [
        b"GET / HTTP/1.1\r\n\r\n",
        b"\x16\x03\x01\x02\x00\x01",
        MAGIC + struct.pack("<I", 2**31),
        MAGIC + struct.pack("<I", 3) + b"\xff\xff\xff",
    ]
    for opening in openings * 50:
        with socket.create_connection(("127.0.0.1", server.port), PATIENCE) as peer:
            peer.sendall(opening)
            assert peer.recv(1) == b""
    with socket.create_connection(("127.0.0.1", server.port)) as half_frame:
        half_frame.sendall(MAGIC + b"\x10")
        world.start(1).wait()
    waiting.wait()
    assert 0 < server.process.stderr.count("closed a connection") < 100


def test_descriptors_that_run_out_are_named_and_idle_strangers_make_room(local):
    limited = local.start("ulimit -n 64; exec sdrv-server --endpoint-file endpoint")
    file = local.sandbox.directory / "endpoint"
    wait_for(file.exists, "the endpoint")
    port = int(file.read_text().split(":")[1])
    meeting = ["sdrv-client", "--rdzv", f"127.0.0.1:{port}", "--no-spawn", "--world-id", "w"]
    refusal = only_line(local.run([*meeting, "--world-size", 100, "--", "true"], status=1))
    assert "descriptors" in refusal
    assert "its limit is 64" in refusal
    if os.environ.get("SDRV_BIN", "").endswith("sanitize/bin"):
        return  # UBSan needs a free descriptor to check a virtual call.
    strangers = [socket.create_connection(("127.0.0.1", port)) for _ in range(100)]
    limited.wait_for_output("the limit on descriptors is 64")
    local.run([*meeting, "--world-size", 1, "--", "true"])
    for stranger in strangers:
        stranger.close()
