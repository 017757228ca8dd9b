"""Who may use a store. PyTorch's clients have no credentials, so their address decides."""

import sys

from harness import wait_for
from integration.store import wire


def verdict(host, address, port):
    return host.run([sys.executable, wire.__file__, address, port]).stdout.strip()


def test_the_main_port_admits_only_this_host_and_logs_the_fix(network):
    head, stranger = network.lan("head", "stranger")
    server = head.start_server()
    assert verdict(head, "127.0.0.1", server.port) == "admitted"
    assert verdict(head, "head", server.port) == "admitted"
    assert verdict(stranger, "head", server.port) == "refused"
    server.process.wait_for_output("--allow")
    assert "10.1.0.2" in server.process.stderr


def test_allow_admits_a_subnet_or_anybody(network):
    head, inside, outside = network.lan("head", "inside", "outside")
    narrow = head.start_server("--allow", "10.1.0.2/32")
    assert verdict(inside, "head", narrow.port) == "admitted"
    assert verdict(outside, "head", narrow.port) == "refused"
    assert verdict(outside, "head", head.start_server("--allow", "any").port) == "admitted"


def test_an_attempts_store_admits_only_the_members_hosts(network):
    head, member, stranger = network.lan("head", "member", "stranger")
    server = head.start_server()
    client = member.start(
        f"exec sdrv-client --rdzv head:{server.port} --world-size 1 --store server"
        " -- sh -c 'echo {sdrv.MASTER_ADDR} {sdrv.MASTER_PORT}; exec sleep infinity'"
    )
    address, port = wait_for(lambda: client.stdout.split(), lambda: f"the release of {client}")
    assert verdict(member, address, port) == "admitted"
    assert verdict(member, address, server.port) == "refused"
    assert verdict(stranger, address, port) == "refused"
    client.wait_for_output("10.1.0.3")
