"""sdrv-ctl store."""

import json
import os

import pytest

from harness import require_programs
from integration.store.wire import Connection


@pytest.fixture
def server(local, sandbox):
    started = local.start_server("--bind", "127.0.0.1")
    sandbox.env["SDRV_RDZV"] = started.endpoint
    return started


@pytest.fixture
def store(local, server):
    return lambda words, **options: local.run(f"sdrv-ctl store {words}", **options)


def test_keys_are_the_ones_that_pytorch_sees(store, server):
    store("set greeting hello")
    with Connection(server.port) as client:
        assert client.get(b"/greeting") == b"hello"
        client.set(b"/answer", b"42")
        assert client.is_served()
    assert store("get answer").stdout == "42"


def test_add_list_and_delete(store):
    assert store("add count 5").stdout == "5\n"
    assert store("add count -7").stdout == "-2\n"
    store("set other ''")
    assert store("list").stdout.split() == ["count", "other"]
    store("delete count")
    assert json.loads(store("list --json").stdout) == {"keys": ["other"]}


def test_an_absent_key_is_an_error_that_names_it(store):
    assert "nowhere" in store("get nowhere", status=1).stderr
    assert "nowhere" in store("delete nowhere", status=1).stderr


def test_adding_to_text_fails_and_keeps_the_value(store):
    store("set word abc")
    assert "no counter" in store("add word 1", status=1).stderr
    assert store("get word").stdout == "abc"


def test_wait_ends_with_the_last_key_or_times_out(store, local):
    waiter = local.start("sdrv-ctl store wait first second")
    store("set first 1")
    assert "timed out" in store("wait first second --timeout 100ms", status=1).stderr
    assert waiter.returncode is None
    store("set second 2")
    waiter.wait()


def test_a_binary_value_survives_a_pipe(store, local, sandbox):
    value = bytes(range(256)) + os.urandom(1 << 20) + b"\n\n"
    (sandbox.directory / "in").write_bytes(value)
    local.run(
        "set -o pipefail; cat in | sdrv-ctl store set blob; sdrv-ctl store get blob | cat >out"
    )
    assert (sandbox.directory / "out").read_bytes() == value


def test_a_terminal_is_shown_escapes(store, local):
    require_programs("script")
    local.run(r"printf 'a\033[2J\000\377z' | sdrv-ctl store set $'key\033[2J'")
    for words in r"get $'key\033[2J'", "list":
        on_terminal = ["script", "-qec", f"sdrv-ctl store {words}", os.devnull]
        shown = local.run(on_terminal, env={"SHELL": "/bin/bash"}).stdout.strip()
        assert shown.isascii()
        assert shown.isprintable()
        assert r"\x1b[2J" in shown
