"""sdrv-server's command line."""

import os
import signal

import pytest

from harness.members import Members, only_line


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


def test_a_server_with_a_command_logs_only_when_asked(local):
    assert local.run("sdrv-server -- true").stderr == ""
    assert "listening on" in local.run("sdrv-server --log-level info -- true").stderr


def test_debug_shows_each_port_that_was_tried(local):
    server = local.start_server()
    server.process.kill()
    member = Members(local, server, 2).start(0, "--log-level", "debug")
    member.wait_for_output(f"127.0.0.1:{server.port}: connection refused")
