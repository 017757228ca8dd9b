"""sdrv-ctl against live servers, dead ones and the state directory."""

import json
import os
import shlex
import shutil

import pytest

from harness import REPOSITORY, require_programs, require_root, wait_for
from harness.members import Members, only_line

NASTY = 'a"b\\c\n\x1b[2J/../$(x)'


def in_terminal(command):
    return ["script", "--quiet", "--return", "--command", command, "/dev/null"]


def reports(local):
    return list((local.sandbox.state_directory / "reports").glob("*.pb"))


def test_the_only_running_server_needs_no_name(local):
    local.run(["sdrv-ctl", "health"], status=3)
    first = local.start_server()
    wait_for(lambda: local.run(["sdrv-ctl", "health"], status=None).returncode == 0, "its record")
    assert local.status()["endpoint"] == first.endpoint
    second = local.start_server()
    wait_for(lambda: local.run(["sdrv-ctl", "status"], status=None).returncode == 2, "ambiguity")
    first.process.kill()
    assert local.status()["endpoint"] == second.endpoint
    listed = json.loads(local.run(["sdrv-ctl", "list", "--json"]).stdout)["jobs"]
    assert {job["endpoint"]: job["state"] for job in listed} == {
        first.endpoint: "dead",
        second.endpoint: "idle",
    }
    local.run(["sdrv-ctl", "stop"])
    second.process.wait()


def test_stop_tells_those_who_wait(local):
    world = Members(local, local.start_server(), 2)
    waiting = world.start(0)
    world.wait_for(joined=1)
    world.ctl("stop")
    assert "stopped by sdrv-ctl" in waiting.wait(1).stderr


def test_a_filter_protects_other_worlds_and_a_typo_is_not_healthy(local):
    server = local.start_server()
    worlds = [Members(local, server, 2, world=name) for name in ("a", "b")]
    for name, world in zip("ab", worlds, strict=True):
        world.start(0)
        world.wait_for(id=name, joined=1)
    for words in (["abort"], ["stop"], ["stop", "a"]):
        assert "--all" in only_line(worlds[0].ctl(*words, status=2))
    assert "no such world" in only_line(worlds[0].ctl("health", "--world", "typo", status=1))
    assert worlds[0].ctl("abort", "a").stdout == "aborted world a\n"
    worlds[1].wait_for(id="b", state="assembling")


def task_of(job):
    """The variables of rank 0 of two, in a step of that Slurm job."""
    step = {"JOB_ID": job, "STEP_ID": 0, "PROCID": 0, "NODEID": 0, "STEP_NUM_TASKS": 2}
    step |= {"STEP_NODELIST": os.uname().nodename, "STEP_TASKS_PER_NODE": 2}
    return {f"SLURM_{name}": value for name, value in step.items()}


def test_a_job_whose_endpoint_is_dead_aborts_only_its_own_world(local):
    dead, server = local.start_server(), local.start_server()
    dead.process.kill()
    for job in 1, 2:
        local.start(f"sdrv-client --rdzv 127.0.0.1:{server.port} -- true", env=task_of(job))
        local.wait_for_world(job, id=f"{job}.0", joined=1)

    in_job_1 = {"SLURM_JOB_ID": 1, "SDRV_RDZV": f"127.0.0.1:{dead.port}"}
    assert local.run("sdrv-ctl abort", env=in_job_1).stdout == "aborted world 1.0\n"


def test_a_chosen_world_id_is_found_unless_two_jobs_have_it(local):
    def launch(job):
        server = local.start_server(env={"SLURM_JOB_ID": job})
        flags = ["--rdzv", f"127.0.0.1:{server.port}", "--world-id", "run7"]
        local.start(["sdrv-client", *flags, "--", "true"], env=task_of(job))
        local.wait_for_world(job, id="run7")

    launch(1)
    assert local.status("run7")["worlds"][0]["state"] == "assembling"
    assert "run7: assembling" in local.run("sdrv-ctl report run7").stdout
    launch(12)
    assert "2 jobs have a world run7" in local.run("sdrv-ctl abort run7", status=2).stderr


def test_a_server_with_another_token_is_not_taken_for_dead(local):
    local.sandbox.env["SDRV_TOKEN"] = "the job's"
    Members(local, local.start_server(), 1).start_obedient(1)
    del local.sandbox.env["SDRV_TOKEN"]
    wait_for(lambda: "running" in local.run(["sdrv-ctl", "list"]).stdout, "the report")
    assert "the job's SDRV_TOKEN" in only_line(local.run(["sdrv-ctl", "health"], status=1))


def test_ranks_can_be_filtered(local):
    local.sandbox.env["CUDA_VISIBLE_DEVICES"] = "5"
    world = Members(local, local.start_server(), 3)
    ranks = world.start_obedient(3)
    world.tell_to_exit(1, 9)
    wait_for(lambda: "failed (status 9)" in world.ctl("ranks").stdout, "the failure")

    def listed(*filters):
        return json.loads(world.ctl("ranks", "--json", *filters).stdout)["ranks"]

    assert listed("--state", "failed") == [
        {
            "rank": 1,
            "host": "n1",
            "pid": ranks[1].pid,
            "address": "127.0.0.1",
            "gpu": "5",
            "state": "failed",
            "exit_code": 9,
            "signal": None,
        }
    ]
    assert [rank["rank"] for rank in listed("--host", "n[0,2]", "--rank", "1-2")] == [2]


def test_status_has_colours_only_on_a_terminal_and_watch_redraws(local):
    require_programs("script")
    world = Members(local, local.start_server(), 2)
    world.start(0)
    world.wait_for(joined=1)
    status = f"sdrv-ctl --rdzv {world.endpoint} status"
    assert "[##########..........] 1/2" in world.ctl("status").stdout
    assert "\x1b" not in world.ctl("status").stdout
    assert "\x1b" not in local.run(in_terminal(status), env={"NO_COLOR": "1"}).stdout
    assert "\x1b[32m" in local.run(in_terminal(status)).stdout
    watch = local.start(in_terminal(status + " --watch")).wait_for_output("1/2")
    world.start(1)
    assert watch.wait_for_output("finished").stdout.count("\x1b[H") >= 2


def test_a_terminal_gets_one_progress_line(local):
    require_programs("script")
    world = Members(local, local.start_server(), 2)
    member = shlex.join(in_terminal(" ".join(map(str, world.command(0)))))
    waiting = local.start(f"{member} | tee screen")
    waiting.wait_for_output("1 of 2 ranks joined; missing rank 1\x1b[K", count=2)
    world.start(1)
    waiting.wait()
    assert b"\n" not in (local.sandbox.directory / "screen").read_bytes()


def test_a_peers_text_stays_text_everywhere(local):
    require_programs("promtool")
    server = local.start_server()
    world = Members(local, server, 1, world=NASTY)
    member = world.start(0, "--hostname", NASTY, trainer=["false"]).wait(1)
    assert world.wait_for(state="failed", id=NASTY)["first_failure"]["host"] == NASTY
    wait_for(lambda: member.stderr and reports(local), "the log line and the report")
    metrics = world.ctl("metrics").stdout
    local.run(["promtool", "check", "metrics"], stdin=metrics)
    shown = [world.ctl(command).stdout for command in ("status", "ranks", "list", "report")]
    for text in (*shown, only_line(member), server.process.stderr):
        assert 'a"b\\c\\n\\x1b[2J' in text
        assert "\x1b" not in text


def test_a_report_survives_a_server_that_is_killed(local):
    server = local.start_server()
    world = Members(local, server, 2)
    world.start_obedient(2)
    world.tell_to_exit(1, 5)
    wait_for(lambda: any(b"status 5" in file.read_bytes() for file in reports(local)), "the report")
    server.process.kill()
    report = local.run(["sdrv-ctl", "report", "w"]).stdout
    for words in (
        "w: dead",
        "rank 1 on n1",
        "status 5",
        "assembly took",
        "last to join: ",
        "log: ",
    ):
        assert words in report


def test_the_first_format_of_the_state_directory_is_still_read(isolated):
    shutil.copytree(REPOSITORY / "tests/data/state-1", isolated.sandbox.state_directory)
    report = isolated.run(["sdrv-ctl", "report", "48151", "--json"])
    (world,) = json.loads(report.stdout)["worlds"]
    assert {"id": "48151.0", "state": "failed", "world_size": 2}.items() <= world.items()
    assert {"rank": 1, "host": "node2", "exit_code": 3}.items() <= world["first_failure"].items()
    assert report.stderr == ""


def test_corrupt_records_get_one_warning(local):
    local.run(["sdrv-client", "--nproc-per-node", 1, "--world-id", "good", "--", "true"])
    wait_for(lambda: reports(local), "the report")
    for name in ("a", "b"):
        (local.sandbox.state_directory / f"reports/{name}.pb").write_bytes(b"\xff" * 9)
    listing = local.run(["sdrv-ctl", "list"])
    assert "good" in listing.stdout
    assert "skipped 2 unreadable records" in only_line(listing)


# Mounting FUSE and never answering it hangs every call, as a dead NFS server does.
BROKEN_DIRECTORIES = {
    "full": "mount -t tmpfs -o size=4k tmpfs state && head -c 4096 /dev/zero >state/filler",
    "read-only": "mount -t tmpfs -o ro tmpfs state",
    "hanging": "exec 9<>/dev/fuse && "
    "mount -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 hung state",
}


@pytest.mark.parametrize("fault", BROKEN_DIRECTORIES)
def test_a_broken_state_directory_is_one_warning_and_fails_no_job(local, fault):
    require_root("mounting file systems")
    local.sandbox.state_directory.mkdir()
    launch = "sdrv-client --world-size 1 -- echo trained"
    script = f"{BROKEN_DIRECTORIES[fault]} && sdrv-server -- sh -c '{launch}; {launch}'"
    # The leak check at exit would wait for the thread that hangs.
    local.sandbox.env["ASAN_OPTIONS"] += ":detect_leaks=0"
    job = local.run(["unshare", "--mount", "bash", "-c", script], env={"SDRV_TOKEN": "t"})
    assert job.stdout == "trained\n" * 2
    assert "jobs go on" in only_line(job)


def test_doctor_gives_a_fix_for_each_trouble(network):
    (host,) = network.lan("n1")
    assert "fix:" not in host.run(["sdrv-ctl", "doctor"]).stdout

    host.set_names({"n1": "127.0.1.1"})
    host.run("ip link set eth0 down; echo 128 >/proc/sys/net/core/somaxconn")
    step = {"JOB_ID": 1, "STEP_ID": 0, "PROCID": 0, "NODEID": 0, "NTASKS": 2, "GPUS_ON_NODE": 2}
    step |= {"STEP_NODELIST": "n1", "STEP_TASKS_PER_NODE": 2}
    env = {f"SLURM_{name}": value for name, value in step.items()}
    env |= {"CUDA_VISIBLE_DEVICES": 0, "SDRV_STATE_DIR": os.devnull + "/state"}
    sick = host.run("ulimit -n 256; sdrv-ctl doctor --json", env=env, status=1)
    checks = json.loads(sick.stdout)["checks"]
    assert [check["check"] for check in checks if check["result"] != "ok" and check["fix"]] == [
        "name resolution",
        "interfaces",
        "descriptors",
        "somaxconn",
        "state directory",
        "gpu binding",
    ]
