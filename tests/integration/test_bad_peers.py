"""Peers that misbehave, while a real world assembles on a server with little memory."""

import contextlib
import os
import resource
import socket
import struct
import time
from pathlib import Path

import pytest

from harness import PATIENCE, SANITIZED, protocol, wait_for
from harness.members import Members, only_line
from harness.protocol import MAGIC, pb
from integration.store import wire

TOKEN = "shared"
MEMORY_CAP_BYTES = 96 << 20  # The stacks of its threads count too.
CROWD = 3000
ASK_STATUS = pb.ClientMessage(command={}).SerializeToString()


@pytest.fixture
def server(local):
    """Rank 0 waits there throughout the test. After it, rank 1 joins and both must run."""
    local.sandbox.env["SDRV_TOKEN"] = TOKEN
    began = time.monotonic()
    server = local.start_server("--bind", "127.0.0.1", "--store-limit", "16M")
    if not SANITIZED:  # ASan maps terabytes.
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, 2 * (MEMORY_CAP_BYTES,))
    world = Members(local, server, 2)
    waiting = world.start(0, "-v", trainer=["printenv", "RANK"])
    world.wait_for(joined=1)

    yield server

    assert world.start(1, trainer=["printenv", "RANK"]).wait().stdout == "1\n"
    assert waiting.wait().stdout == "0\n"
    # Ten warnings and a count of the rest, in each window of ten seconds.
    windows = 1 + (time.monotonic() - began) // 10
    assert server.process.stderr.count("warning: ") <= 11 * windows


@pytest.fixture
def held_open():
    """Takes connections, and closes them at the very end. Ask for it before `server`."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with contextlib.ExitStack() as stack:
        yield stack.enter_context
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def connect(port):
    return socket.create_connection(("127.0.0.1", port), PATIENCE)


def authenticated(server):
    client = protocol.Client(server.port, TOKEN)
    client.greet()
    assert client.prove()
    return client


def until_closed(connection):
    """All that the server still sends."""
    received = b""
    with contextlib.suppress(ConnectionResetError):
        while more := connection.recv(1 << 16):
            received += more
    return received


def descriptors(server):
    return len(os.listdir(f"/proc/{server.process.pid}/fd"))


@pytest.mark.parametrize(
    ("opening", "reason"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "neither sdrv's protocol nor c10d's"),
        (b"\x16\x03\x01\x02\x00\x01", "neither sdrv's protocol nor c10d's"),
        (MAGIC + struct.pack("<I", 2**31), "exceeds the limit"),
        (MAGIC + protocol.frame(b"\xff\xff\xff"), "garbled"),
        (wire.VALIDATE + wire.SET + wire.number(2**62), f"{2**62} bytes in a key"),
        (wire.VALIDATE + wire.WAIT + wire.number(2**40), f"{2**40} keys in a request"),
    ],
    ids=["http", "tls", "huge frame", "garbled hello", "huge key", "huge list"],
)
def test_a_bad_opening_costs_the_connection(server, opening, reason):
    for _ in range(100):
        with connect(server.port) as peer:
            peer.sendall(opening)
            assert until_closed(peer) == b""
    assert reason in server.process.wait_for_output("closed a connection").stderr


def test_a_reset_after_any_byte_leaves_nothing_behind(server):
    with authenticated(server) as client:
        openings = [client.recording, wire.VALIDATE + wire.WAIT + wire.keys(b"/a", b"/b")]
        before = descriptors(server) - 1
    for opening in openings:
        for length in range(len(opening) + 1):
            with connect(server.port) as peer:
                peer.sendall(opening[:length])
                peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    with authenticated(server):
        wait_for(lambda: descriptors(server) <= before + 1, "the server to close them all")


def test_thousands_that_idle_or_trickle_hold_up_nobody(held_open, server):
    crowd = [held_open(connect(server.port)) for _ in range(CROWD)]
    # Were the lengths believed, these would need gigabytes.
    half_hello = MAGIC + struct.pack("<I", 1024) + b"\x08"
    half_write = wire.VALIDATE + wire.SET + wire.string(b"/k") + wire.number(8 << 20) + b"v"
    for message, senders in (half_hello, crowd[0::3]), (half_write, crowd[1::3]):
        for byte in message:
            for sender in senders:
                sender.sendall(bytes([byte]))

    with authenticated(server) as client:
        client.send(command={})
        counters = client.expect("answer").status.counters
    assert counters.connections > CROWD
    assert counters.connections_dropped == 0


def test_a_crowd_that_sends_large_values_cannot_exceed_the_stores_limit(held_open, server):
    most_of_a_write = wire.SET + wire.string(b"/k") + wire.string(bytes(4 << 20))[:-1]
    for _ in range(2 * MEMORY_CAP_BYTES // len(most_of_a_write)):
        with contextlib.suppress(ConnectionError):
            held_open(wire.Connection(server.port)).sendall(most_of_a_write)
    server.process.wait_for_output("raise sdrv-server --store-limit")


def test_a_peer_that_asks_and_never_reads_stalls_only_itself(held_open, server):
    deaf, other = held_open(authenticated(server)), held_open(authenticated(server))
    deaf.socket.setblocking(False)
    unsent, refusals = b"", 0
    # Once the server stops reading, our socket stays full however often it serves the other.
    while refusals < 50:
        unsent = unsent or b"".join(deaf.seal(ASK_STATUS) for _ in range(500))
        try:
            unsent, refusals = unsent[deaf.socket.send(unsent) :], 0
        except BlockingIOError:
            refusals += 1
            other.send(command={})
            assert other.expect("answer").status.worlds[0].joined == 1

    deaf.socket.settimeout(PATIENCE)
    assert deaf.expect("answer").status.worlds[0].joined == 1


def test_a_replayed_conversation_is_not_obeyed(server):
    with authenticated(server) as client:
        stop = pb.ClientMessage(command={"kind": "STOP"}).SerializeToString()
        recording = client.recording + client.seal(stop)
    with connect(server.port) as impostor:
        impostor.sendall(recording)
        server.process.wait_for_output("its token differs")


def test_a_replayed_frame_is_answered_once(server):
    with authenticated(server) as client:
        client.socket.sendall(2 * client.seal(ASK_STATUS))
        client.expect("answer")
        assert until_closed(client.socket) == b""
    server.process.wait_for_output("a frame failed authentication")


def test_an_altered_frame_is_not_obeyed(server):
    abort = pb.ClientMessage(command={"kind": "ABORT"}).SerializeToString()
    for position in range(4, 4 + len(abort) + 16):
        with authenticated(server) as client:
            altered = bytearray(client.seal(abort))
            altered[position] ^= 1  # In the last byte of the message, ABORT becomes STOP.
            client.socket.sendall(altered)
            assert until_closed(client.socket) == b""


def test_a_wrong_token_gets_no_proof_to_study(server):
    for guess in range(100):
        with protocol.Client(server.port, f"guess {guess}") as client:
            client.greet()
            assert not client.prove()
    server.process.wait_for_output("its token differs")


def test_descriptors_that_run_out_are_named_and_idle_strangers_make_room(held_open, local):
    limited = local.start("ulimit -n 64; exec sdrv-server --endpoint-file endpoint")
    file = local.sandbox.directory / "endpoint"
    wait_for(file.exists, "the endpoint")
    port = int(file.read_text().split(":")[1])
    meeting = ["sdrv-client", "--rdzv", f"127.0.0.1:{port}", "--no-spawn", "--world-id", "w"]

    refusal = only_line(local.run([*meeting, "--world-size", 100, "--", "true"], status=1))
    assert "needs 132 descriptors for this world, but its limit is 64" in refusal
    if SANITIZED:
        return  # UBSan needs a free descriptor to check a virtual call.

    for _ in range(100):
        held_open(connect(port))
    limited.wait_for_output("the limit on descriptors is 64")
    local.run([*meeting, "--world-size", 1, "--", "true"])


def test_a_small_backlog_is_named_and_a_world_still_assembles(isolated):
    isolated.run("echo 2 >/proc/sys/net/core/somaxconn")
    server = isolated.start_server()
    server.process.wait_for_output("net.core.somaxconn is only 2")
    world = Members(isolated, server, 16)

    # While the server is stopped, all but the first few find its backlog full.
    with server.stopped():
        members = [world.start(trainer=["printenv", "RANK"]) for _ in range(16)]
        wait_for(lambda: listen_overflows(server) > 0, "an overflow")
    assert sorted(int(member.wait().stdout) for member in members) == list(range(16))


def listen_overflows(server):
    names, values = Path(f"/proc/{server.process.pid}/net/netstat").read_text().splitlines()[:2]
    return int(values.split()[names.split().index("ListenOverflows")])
