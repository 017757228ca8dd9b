"""File systems in trouble, in the mount namespace of a host from harness.network."""

import contextlib
import os

from harness.requirements import require

# Nobody reads the device, so every call waits for a daemon that never starts.
_HANG = """set -e
exec 3<>/dev/fuse
mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 hanging "$1"
echo mounted
exec sleep infinity
"""


def mount(host, name, kind, options="defaults"):
    """Returns the path of a new file system, such as a small tmpfs."""
    path = host.sandbox.directory / name
    path.mkdir()
    host.run(["mount", "-t", kind, "-o", options, kind, path])
    return path


def mount_hanging(host, name):
    """Returns a path under which every call blocks, as on NFS without its server."""
    _start_hang(host, name)
    return host.sandbox.directory / name


@contextlib.contextmanager
def hanging(host, name):
    """The same on a host that outlives the test. Yields a function that makes the calls fail."""
    holder = _start_hang(host, name)
    try:
        yield holder.kill
    finally:
        holder.kill()
        host.run(["umount", "--lazy", "--no-canonicalize", host.sandbox.directory / name])


def _start_hang(host, name):
    require(os.path.exists("/dev/fuse"), "needs /dev/fuse")
    path = host.sandbox.directory / name
    path.mkdir(exist_ok=True)
    return host.start(["sh", "-c", _HANG, "hang", path]).wait_for_output("mounted")
