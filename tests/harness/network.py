"""Hosts made of network, host name and mount namespaces, with no route out."""

import subprocess

from harness.host import Host
from harness.requirements import require, require_programs, require_root

# Ends when pytest closes its stdin, or dies, and the namespaces end with it.
_ANCHOR = """set -e
hostname "$1"
for file in hosts nsswitch.conf resolv.conf; do mount --bind "$2/$file" "/etc/$file"; done
ip link set lo up
echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad || :
echo ready
exec cat
"""


class Network:
    def __init__(self, sandbox):
        require_root("network namespaces")
        require_programs("ip", "unshare", "nsenter")
        self._sandbox = sandbox
        self._anchors = {}
        self._switch = None
        self._bridges = set()
        self._ports = 0

    def add_host(self, name):
        """A host with loopback alone, on which only localhost resolves."""
        etc = self.etc(name)
        etc.mkdir(parents=True)
        (etc / "hosts").touch()
        (etc / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        (etc / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        anchor = subprocess.Popen(
            ["unshare", "--net", "--uts", "--mount", "sh", "-c", _ANCHOR, "anchor", name, etc],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": self._sandbox.env["PATH"]},
        )
        self._anchors[name] = anchor
        require(anchor.stdout.readline(), "this machine does not allow network namespaces")
        enter = ["nsenter", "-t", anchor.pid, "-n", "-u", "-m"]
        host = Host(
            self._sandbox, name, [*enter, "env", "-C", self._sandbox.directory], etc / "hosts"
        )
        host.set_names({})
        return host

    def etc(self, name):
        """Holds that host's hosts, nsswitch.conf and resolv.conf. Edit them in place."""
        return self._sandbox.directory / "etc" / name

    def plug(self, host, address, interface="eth0", segment="lan"):
        """Connects a new interface, with an address such as 10.1.0.1/24, to a segment."""
        self._switch = self._switch or self.add_host("switch")
        if segment not in self._bridges:
            self._bridges.add(segment)
            self._switch.run(f"ip link add {segment} up type bridge mcast_snooping 0")
        self._ports += 1
        self._switch.run(
            f"ip link add port{self._ports} up master {segment} type veth"
            f" peer name {interface} netns {self._anchors[host.name].pid}"
        )
        host.run(f"ip address add {address} dev {interface} && ip link set {interface} up")

    def lan(self, *names):
        """Hosts at 10.1.0.1, 10.1.0.2 and so on, which all know each other's names."""
        addresses = {name: f"10.1.0.{number}" for number, name in enumerate(names, 1)}
        hosts = [self.add_host(name) for name in names]
        for host in hosts:
            self.plug(host, f"{addresses[host.name]}/24")
            host.set_names(addresses)
        return hosts

    def close(self):
        for anchor in self._anchors.values():
            anchor.kill()
            anchor.communicate()
