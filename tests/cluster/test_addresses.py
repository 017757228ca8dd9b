"""Networks on which a launcher that trusts host names would hang."""

import ipaddress

import pytest

from harness import require_programs
from harness.records import assert_all_reduced, column, common


def start_ranks(hosts, endpoint, command, flags=""):
    world = f"--rdzv {endpoint} --world-id w --world-size {len(hosts)}"
    return [
        host.start(f"exec sdrv-client {world} --rank {rank} {flags} -- record world {command}")
        for rank, host in enumerate(hosts)
    ]


def wait_for_all(clients):
    return "".join(client.wait().stdout for client in clients)


@pytest.fixture
def all_reduce(torch_python, records):
    """Runs PyTorch with one rank on each host, and returns what the ranks were given."""

    def run(hosts, endpoint, flags=""):
        output = wait_for_all(start_ranks(hosts, endpoint, "all-reduce", flags))
        assert_all_reduced(output, *(host.name for host in hosts))
        return records.world(len(hosts))

    return run


def test_a_nodes_own_name_is_on_loopback(network, all_reduce):
    a, b = network.lan("a", "b")
    a.set_names({"a": "127.0.1.1", "b": "10.1.0.2"})
    b.set_names({"a": "10.1.0.1", "b": "127.0.1.1"})

    ranks = all_reduce([a, b], "a:29500")

    assert common(ranks, "MASTER_ADDR") == "10.1.0.1"
    assert common(ranks, "GLOO_SOCKET_IFNAME") == "eth0"


def test_nodes_know_only_their_own_name_and_have_no_ipv6(network, all_reduce):
    a, b = network.lan("a", "b")
    for host, address in ((a, "10.1.0.1"), (b, "10.1.0.2")):
        host.set_names({host.name: address})
        host.run("echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6")

    ranks = all_reduce([b, a], "10.1.0.1:29500")

    assert common(ranks, "MASTER_ADDR") == "10.1.0.2"
    assert common(ranks, "GLOO_SOCKET_IFNAME") is None


def test_one_of_two_networks_is_routed_and_interface_names_differ(network, all_reduce):
    a, b, router = (network.add_host(name) for name in ("a", "b", "router"))
    router.run("echo 1 >/proc/sys/net/ipv4/ip_forward")
    for number, (host, interface) in enumerate(((a, "eno1"), (b, "enp3s0")), 1):
        # The first interface looks as if it led to the other host, but does not.
        network.plug(host, f"192.168.0.{number}/24", "eth0", segment=f"island{number}")
        network.plug(host, f"10.{number}.0.1/24", interface, segment=f"rack{number}")
        network.plug(router, f"10.{number}.0.254/24", f"eth{number}", segment=f"rack{number}")
        host.run(f"ip route add 10.0.0.0/8 via 10.{number}.0.254")

    ranks = all_reduce([a, b], "10.1.0.1:29500")

    assert common(ranks, "MASTER_ADDR") == "10.1.0.1"
    assert column(ranks, "GLOO_SOCKET_IFNAME") == ["eno1", "enp3s0"]


def test_the_servers_name_has_an_unreachable_address_first(network, records):
    a, b = network.lan("a", "b")
    network.plug(a, "192.168.0.1/24", "eth1", segment="island1")
    network.plug(b, "192.168.0.2/24", "eth1", segment="island2")
    for host in (a, b):
        names = "192.168.0.1 a\n10.1.0.1 a\n192.168.0.2 b\n10.1.0.2 b\n"
        (network.etc(host.name) / "hosts").write_text(names)

    wait_for_all(start_ranks([a, b], "a:29500", "meet"))

    assert common(records.world(2), "MASTER_ADDR") == "10.1.0.1"


@pytest.mark.parametrize("store", ["trainer", "server"])
def test_ipv6_only(network, all_reduce, store):
    a, b = network.add_host("a"), network.add_host("b")
    network.plug(a, "fd00::1/64")
    network.plug(b, "fd00::2/64")

    ranks = all_reduce([a, b], "[fd00::1]:29500", f"--store {store}")

    assert ipaddress.ip_address(common(ranks, "MASTER_ADDR")) == ipaddress.ip_address("fd00::1")


def test_a_name_that_starts_to_resolve_late(network, records):
    a, b = network.lan("a", "b")
    for host in (a, b):
        host.set_names({})
    clients = start_ranks([a, b], "head:29500", "meet")
    clients[1].wait_for_output("head")

    for host in (a, b):
        host.set_names({"head": "10.1.0.1"})

    wait_for_all(clients)
    assert common(records.world(2), "MASTER_ADDR") == "10.1.0.1"


@pytest.mark.parametrize(
    ("store", "command"),
    [("trainer", "meet"), ("server", "bash -c ': <>/dev/tcp/$MASTER_ADDR/$MASTER_PORT'")],
    ids=["trainer", "server"],
)
def test_a_firewall_is_open_for_the_port_range_alone(network, records, store, command):
    require_programs("nft")
    hosts = network.lan("a", "b")
    rules = """table inet wall { chain input {
        type filter hook input priority 0
        iifname eth0 tcp flags == syn tcp dport != 41000-41009 drop
    }; }
    """
    for host in hosts:
        host.run("nft -f -", stdin=rules)

    flags = f"--port-range 41000-41009 --store {store} --reserve-port EXTRA_PORT"
    wait_for_all(start_ranks(hosts, "a", command, flags))

    ranks = records.world(2)
    ports = {int(common(ranks, name)) for name in ("MASTER_PORT", "EXTRA_PORT")}
    assert len(ports) == 2
    assert ports <= set(range(41000, 41010))


def test_iface_overrides_the_network_that_reaches_the_server(network, all_reduce):
    a, b = network.lan("a", "b")
    network.plug(a, "10.9.0.1/24", "ib0", segment="fabric")
    network.plug(b, "10.9.0.2/24", "ib0", segment="fabric")

    ranks = all_reduce([a, b], "a:29500", "--iface ib0")

    assert common(ranks, "MASTER_ADDR") == "10.9.0.1"
    assert common(ranks, "GLOO_SOCKET_IFNAME") == "ib0"
    assert common(ranks, "NCCL_SOCKET_IFNAME") == "=ib0"


def test_the_users_own_gloo_interface_is_kept(network, records):
    hosts = network.lan("a", "b")
    for host in hosts:
        host.set_names({})
    hosts[0].sandbox.env["GLOO_SOCKET_IFNAME"] = "mine"

    wait_for_all(start_ranks(hosts, "10.1.0.1", "meet"))

    assert common(records.world(2), "GLOO_SOCKET_IFNAME") == "mine"


def test_a_slow_resolver_does_not_defeat_the_timeout(network):
    host = network.add_host("a")
    etc = network.etc("a")
    (etc / "nsswitch.conf").write_text("hosts: dns\n")
    # One look-up now takes 150 s, which is longer than a test waits.
    (etc / "resolv.conf").write_text("nameserver 127.0.0.1\noptions timeout:30 attempts:5\n")
    host.start("squat udp 53").wait_for_output("holding")

    client = host.run(
        "sdrv-client --rdzv head:29500 --world-id w --world-size 2 --timeout 2 -- true", status=1
    )

    assert "head" in client.stderr
