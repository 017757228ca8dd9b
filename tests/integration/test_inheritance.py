"""What sdrv inherits from its caller: ignored signals, a shell that waits, and limits."""

import os
import random
import signal

import pytest

from harness import SANITIZED, require_root
from harness.members import Members, only_line
from harness.puppets import PUPPET, Puppets

# AddressSanitizer reserves terabytes of addresses.
LIMIT_MEMORY = ": " if SANITIZED else "ulimit -v "


def test_a_supervisor_under_nohup_ignores_hup_and_still_restarts(local):
    puppets = Puppets(local.sandbox)
    client = ["sdrv-client", "--nproc-per-node", 2, "--max-restarts", 1, "--", PUPPET]
    supervisor = local.start(["nohup", *client])
    survivor, culprit = puppets.wait(2)

    supervisor.send_signal(signal.SIGHUP)
    culprit.exit(3)

    puppets.wait(2, attempt=1).exit()
    supervisor.wait()
    assert survivor.signals == ["TERM"]


@pytest.mark.parametrize("flags", [["--world-size", 1], ["--nproc-per-node", 1]])
def test_a_trainer_inherits_an_ignored_signal(local, flags):
    local.run(["nohup", "sdrv-client", *flags, "--", "sh", "-c", "kill -HUP $$"])


def test_a_server_under_nohup_ignores_hup(local):
    server = local.start("exec nohup sdrv-server --bind 127.0.0.1").wait_for_output("listening")
    endpoint = server.stderr.split("listening on ")[1].split()[0]

    server.send_signal(signal.SIGHUP)

    local.run(["sdrv-ctl", "--rdzv", endpoint, "health"])
    assert server.returncode is None


@pytest.mark.parametrize("program", ["sdrv-client --nproc-per-node 1", "sdrv-server"])
def test_an_interrupt_stops_the_shells_loop(local, program):
    loop = f"for lr in 1 2; do {program} -- sh -c 'echo started; exec sleep infinity'; done"
    shell = local.start(["env", "--default-signal=INT", "bash", "-c", loop])
    shell.wait_for_output("started")

    os.killpg(shell.pid, signal.SIGINT)

    assert shell.wait(-signal.SIGINT).stdout == "started\n"


def test_a_huge_stack_limit_does_not_fill_the_address_space(local):
    limits = f"ulimit -s {8192 if SANITIZED else 4000000}; {LIMIT_MEMORY} 4000000"

    launch = local.run(f"{limits}; sdrv-server -- sdrv-client --world-size 1 -- true")

    assert launch.stderr == ""
    assert list(local.sandbox.state_directory.glob("reports/*"))


def test_a_host_file_past_the_limit_is_refused_before_it_fills_the_memory(local):
    local.run(f"seq -f node%.0f {300_000 if SANITIZED else 3_000_000} >hosts")
    command = f"{LIMIT_MEMORY} 200000; sdrv-client --nproc-per-node 1 -- true"

    launch = local.run(command, env={"PBS_JOBID": 7, "PBS_NODEFILE": "hosts"}, status=2)

    assert only_line(launch) == "sdrv: PBS_NODEFILE=hosts: more than the limit of 262144 hosts"


def test_tee_has_descriptors_for_many_ranks_and_they_keep_their_limit(local):
    command = "ulimit -Sn 64; sdrv-client --nproc-per-node 32 --tee -- sh -c 'ulimit -Sn'"

    launch = local.run(command)

    assert sorted(launch.stdout.splitlines()) == sorted(f"[{rank}] 64" for rank in range(32))


@pytest.fixture
def as_new_user(sandbox):
    """Begins a command that runs as a user without processes. ulimit -u does not hold for root."""
    require_root("another user")
    sandbox.env["SDRV_TOKEN"] = "open-sesame"
    sandbox.env["ASAN_OPTIONS"] += ":detect_leaks=0"  # That check starts a thread.
    reach_files = ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
    user = f"--reuid={random.randrange(20_000, 60_000)}"
    return ["setpriv", user, "--securebits=+no_setuid_fixup", *reach_files]


def test_a_server_that_cannot_be_started_says_why(local, as_new_user):
    client = ["sdrv-client", "--world-size", 1, "--", "true"]

    launch = local.run([*as_new_user, "prlimit", "--nproc=2", *client], status=1)

    assert only_line(launch).endswith(
        "sdrv-server: Resource temporarily unavailable; raise ulimit -u"
    )


def test_a_server_without_threads_serves_without_records(local, as_new_user):
    command = ["prlimit", "--nproc=1", "sdrv-server", "--bind", "127.0.0.1"]
    server = local.start([*as_new_user, *command]).wait_for_output("listening")
    endpoint = server.stderr.split("listening on ")[1].split()[0]

    local.run(["sdrv-client", "--rdzv", endpoint, "--no-spawn", "--world-size", 1, "--", "true"])

    assert "cannot start a thread: Resource temporarily unavailable" in server.stderr


def test_a_fork_that_fails_is_a_failed_rank_and_a_restart_may_find_room(local, as_new_user):
    world = Members(local, local.start_server(), 1, flags=["--tee", "--max-restarts", 100])
    command = world.command(trainer=["echo", "trained"])
    supervisor = local.start([*as_new_user, "prlimit", "--nproc=1:100", *command])
    supervisor.wait_for_output("exited with status 126 (cannot start a process")

    local.run([*as_new_user, "prlimit", "--nproc=100", "--pid", supervisor.pid])

    assert supervisor.wait().stdout.endswith("trained\n")
    assert "sdrv-guard: cannot start a process" in supervisor.stderr
    assert supervisor.stderr.count("--tee: cannot start a process") == 1
