"""Where supervised trainers' output goes."""

import re


def run(local, script, *flags, ranks=2, **options):
    client = ["sdrv-client", "--nproc-per-node", ranks, *flags]
    return local.run([*client, "--", "bash", "-c", script], **options)


def test_stdio_is_inherited_unless_asked_otherwise(local):
    same = "for fd in 0 1 2; do [[ /proc/$$/fd/$fd -ef /proc/$PPID/fd/$fd ]] || exit 1; done; cat"

    assert run(local, same, ranks=1, stdin="typed").stdout == "typed"


def test_log_dir_has_a_file_for_each_attempt_and_rank(local):
    script = """
        echo out $TORCHELASTIC_RESTART_COUNT $RANK; echo err >&2; touch wrote$RANK
        until [[ -e wrote0 && -e wrote1 ]]; do sleep 0.02; done
        ((TORCHELASTIC_RESTART_COUNT == 1))"""

    launch = run(local, script, "--log-dir", "out", "--max-restarts", 1)

    (world,) = local.sandbox.directory.glob("out/*")
    assert {str(log.relative_to(world)): log.read_text() for log in world.glob("*/*")} == {
        f"attempt-{attempt}/rank-{rank}.log": f"out {attempt} {rank}\nerr\n"
        for attempt in (0, 1)
        for rank in (0, 1)
    }
    assert launch.stdout == ""


def test_a_log_dir_that_cannot_be_made_is_named_before_anything_runs(local):
    (local.sandbox.directory / "file").touch()

    launch = run(local, "touch ran", "--log-dir", "file/logs", status=None)

    assert launch.returncode != 0
    assert "--log-dir" in launch.stderr
    assert not (local.sandbox.directory / "ran").exists()


def test_tee_keeps_the_streams_apart_and_the_files_plain(local):
    launch = run(local, "echo out; printf unfinished >&2", "--tee", "--log-dir", "out")

    assert sorted(launch.stdout.splitlines()) == ["[0] out", "[1] out"]
    assert sorted(launch.stderr.splitlines()) == ["[0] unfinished", "[1] unfinished"]
    (log,) = local.sandbox.directory.glob("out/*/attempt-0/rank-1.log")
    assert log.read_text() == "out\nunfinished"


def test_tee_tears_no_line(local):
    script = """
        for i in {1..500}; do printf "$RANK:"; printf "$i:"; printf "$RANK\\n"; done
        head -c 200000 /dev/zero | tr '\\0' $RANK"""

    lines = run(local, script, "--tee", ranks=4).stdout.splitlines()

    assert len(lines) == 4 * 501
    for rank in range(4):
        written = [f"{rank}:{i}:{rank}" for i in range(1, 501)] + [str(rank) * 200000]
        own = [line[4:] for line in lines if line.startswith(f"[{rank}] ")]
        assert own == written


def test_tee_draws_a_progress_bar_before_its_line_ends(local):
    script = r"printf '\r10%%'; until [[ -e seen ]]; do sleep 0.02; done; printf '\r100%%\n'"
    client = ["sdrv-client", "--nproc-per-node", 1, "--tee", "--", "bash", "-c", script]
    launch = local.start(["sh", "-c", """ "$@" | stdbuf -o0 tr '\r' '<' """, "pipeline", *client])

    launch.wait_for_output("[0] 10%<")
    (local.sandbox.directory / "seen").touch()

    assert re.fullmatch(r"<(\[0\] 10%<)+\[0\] 100%\n", launch.wait().stdout)


def test_python_prints_reach_the_log_though_term_ends_the_rank(local):
    script = """exec /usr/bin/python3 -c 'if True:
        import os, signal
        print("last words")
        os.kill(os.getpid(), signal.SIGTERM)'"""

    assert run(local, script, "--tee", ranks=1, status=143).stdout == "[0] last words\n"
