"""Today's programs meet those of the first release, and of a later one. Both are played."""

import socket

import pytest
from google.protobuf import descriptor_pb2

from harness import PATIENCE, REPOSITORY, protocol
from harness.members import OBEDIENT, Members, only_line

TOKEN = "shared"
UNKNOWN_FIELD = b"\xba\x3e\x03new"  # Number 999.
RELEASES = {"first": ((1, 1), b""), "later": ((1, 99), UNKNOWN_FIELD)}
TOO_NEW = (98, 99)

each_release = pytest.mark.parametrize(("versions", "novelty"), RELEASES.values(), ids=RELEASES)


@pytest.fixture(autouse=True)
def _token(sandbox):
    sandbox.env["SDRV_TOKEN"] = TOKEN


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.settimeout(PATIENCE)
        yield listening


def start_client(local, listener, *trainer, flags=()):
    meeting = ["--rdzv", f"127.0.0.1:{listener.getsockname()[1]}", "--no-spawn", *flags]
    return local.start(["sdrv-client", *meeting, "--world-id=w", "--world-size=2", "--", *trainer])


def meanings(schema):
    """Each field and each enum value, with all that decides its bytes."""

    def walk(scope, messages, enums):
        for enum in enums:
            yield from ((scope, enum.name, value.name, value.number) for value in enum.value)
        for message in messages:
            name = f"{scope}.{message.name}"
            for field in message.field:
                shape = (field.type, field.type_name, field.label, field.HasField("oneof_index"))
                yield (name, field.name, field.number, *shape)
            yield from walk(name, message.nested_type, message.enum_type)

    return {item for f in schema.file for item in walk(f.package, f.message_type, f.enum_type)}


def test_messages_and_records_have_only_gained_fields_since_version_1(local):
    sources = sorted(REPOSITORY.glob("proto/*.proto"))
    local.run(["protoc", f"-I{REPOSITORY}", "--descriptor_set_out=today", *sources])
    today = (local.sandbox.directory / "today").read_bytes()

    pinned = meanings(protocol.SCHEMA)
    assert {item[0] for item in pinned} >= {"sdrv.pb.Hello", "sdrv.pb.Join", "sdrv.pb.Record"}
    assert pinned - meanings(descriptor_pb2.FileDescriptorSet.FromString(today)) == set()


@each_release
def test_a_member_of_another_release_forms_a_world_with_ours(local, listener, versions, novelty):
    # What a client asks for must not change either, so the other member borrows it.
    ours = start_client(local, listener, "true")
    with protocol.Server(listener.accept()[0], TOKEN) as eavesdropper:
        hello = eavesdropper.greet()
    ours.kill()

    server = local.start_server()
    world = Members(local, server, 2, flags=["--hostname", "n1"])
    trainer = world.start(1, trainer=["printenv", "RANK", "WORLD_SIZE", "MASTER_PORT"])
    world.wait_for(joined=1)
    with protocol.Client(server.port, TOKEN, novelty) as other:
        assert other.greet(versions, world_key=hello.world_key).version >= 1
        assert other.prove()
        other.socket.sendall(other.seal(b""))  # With the novelty, a kind that nobody knows yet.
        member = {"member_id": b"other", "index": 0, "rank_count": 1, "host": "n0"}
        patience = {"timeout_ms": 600_000, "heartbeat_ms": 600_000}
        other.send(join={"world_id": "w", "terms": {"world_size": 2}, **member, **patience})
        other.expect("ask_ports")
        other.send(ports={"ports": [4321]})

        assert other.expect("assignment").first_rank == 0
        assert trainer.wait().stdout == "1\n2\n4321\n"
        other.send(rank_ended={"rank": 0, "exit_code": 0})
        other.send(idle={})
        assert other.expect("finish").exit_status == 0
    world.wait_for(state="finished")


@each_release
def test_a_server_of_another_release_starts_our_trainer(local, listener, versions, novelty):
    client = start_client(local, listener, "printenv", "RANK", "MASTER_ADDR", "MASTER_PORT")
    with protocol.Server(listener.accept()[0], TOKEN, novelty) as server:
        server.greet(versions)
        assert server.prove()
        assert server.expect("join").terms.world_size == 2
        server.socket.sendall(server.seal(b""))
        place = {"world_size": 2, "first_rank": 1, "local_size": 1, "node_count": 2}
        server.send(assignment={**place, "master_addr": "127.0.0.1", "master_port": 4321})

        assert server.expect("rank_ended").rank == 1
    assert client.wait().stdout == "1\n127.0.0.1\n4321\n"


@pytest.mark.parametrize(
    "flags", [["--preemptible"], ["--check", "true"], ["--role", "a"], ["--end-with", "0"]]
)
def test_a_server_that_would_ignore_a_term_is_named_with_the_side_to_upgrade(
    local, listener, flags
):
    client = start_client(local, listener, "true", flags=flags)
    with protocol.Server(listener.accept()[0], TOKEN) as server:
        server.greet(release="0.1.0")
        assert server.prove()
        complaint = only_line(client.wait(1))

    assert f"sdrv-server 0.1.0, which does not know {flags[0]}; upgrade the server" in complaint


def test_a_supervisor_never_rejoins_a_server_of_the_first_release(local, listener):
    client = start_client(local, listener, *OBEDIENT, flags=["--supervise"])
    with protocol.Server(listener.accept()[0], TOKEN) as server:
        server.greet()
        assert server.prove()
        server.expect("join")
        server.send(assignment={"world_size": 2, "local_size": 1, "speaks": True})
        server.expect("started")

    client.wait_for_output("lost the server; the trainers go on")
    (local.sandbox.directory / "exit-0").write_text("0")
    client.wait()
    listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        listener.accept()


def test_our_server_tells_a_client_that_is_too_new_what_it_speaks(local):
    with protocol.Client(local.start_server().port, TOKEN) as client:
        challenge = client.greet(TOO_NEW)

    assert (challenge.version, challenge.min_version) == (0, 1)
    assert f"sdrv-server {challenge.release}\n" == local.run(["sdrv-server", "--version"]).stdout


@pytest.mark.parametrize("program", ["sdrv-client", "sdrv-ctl"])
def test_a_server_that_is_too_new_is_named_with_the_side_to_upgrade(local, listener, program):
    if program == "sdrv-client":
        ours = start_client(local, listener, "true")
    else:
        ours = local.start([program, "status", "--rdzv", f"127.0.0.1:{listener.getsockname()[1]}"])
    with protocol.Server(listener.accept()[0], TOKEN) as server:
        server.greet(TOO_NEW, release="9.0.0")
        complaint = only_line(ours.wait(1))

    assert "sdrv-server 9.0.0" in complaint
    assert "upgrade the client" in complaint
