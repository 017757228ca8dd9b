"""Fake GPUs and InfiniBand ports, in the mount namespace of a network's host or a Slurm node."""

import contextlib
import functools
import os
import subprocess
import tempfile
from pathlib import Path

from harness import pythons

# /dev keeps what programs need, and loses any accelerator that this machine has.
_OWN_DEV = """set -e
new=$(mktemp -d)
mount -t tmpfs -o mode=755 tmpfs "$new"
for file in null zero full random urandom tty ptmx fuse fd stdin stdout stderr; do
    [ ! -e /dev/$file ] || cp -a /dev/$file "$new"
done
mkdir "$new/shm" "$new/pts" "$new/dri"
mount --bind /dev/pts "$new/pts"
mount -t tmpfs tmpfs "$new/shm"
mount --move "$new" /dev
rmdir "$new"
"""
GIB = 1 << 30


def give_own_dev(host):
    host.run(_OWN_DEV)


def uuid_of(gpu):
    return f"GPU-{gpu + 1:x}e3779b9-7a1c"


class Devices:
    """What the kernel says of a host's hardware. At first it has none."""

    def __init__(self, host):
        self.host = host
        self._root = host.sandbox.unique_path("devices")
        give_own_dev(host)
        for folder in "sys/class", "sys/module", "proc/driver", "run":
            (self._root / folder).mkdir(parents=True)
            host.run(["mount", "--bind", self._root / folder, f"/{folder}"])

    def write(self, path, content=""):
        file = self._root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())

    def add_files(self, *names):
        self.host.run(["touch", *(f"/dev/{name}" for name in names)])

    def add_nvidia(self, minors=range(4), driver="580.65.06"):
        """GPUs in the order of the bus, each with the N of its /dev/nvidiaN."""
        self.write("/sys/module/nvidia/version", driver)
        for gpu, minor in enumerate(minors):
            self.write(
                f"/proc/driver/nvidia/gpus/0000:{0x18 + 0x21 * gpu:02x}:00.0/information",
                f"Model: \t\t NVIDIA H100\nGPU UUID: \t {uuid_of(gpu)}\n"
                f"Device Minor: \t {minor}\nGPU Excluded:\t No",
            )
        self.add_files("nvidiactl", *(f"nvidia{minor}" for minor in minors))

    def add_nvml(self, gpus=4):
        """Puts the fake libnvidia-ml.so.1 in reach of all later commands."""
        self.host.sandbox.env["LD_LIBRARY_PATH"] = _build_nvml().name
        self.host.sandbox.env["FAKE_NVML"] = str(self._root / "nvml")
        self.tell_nvml("count", gpus)

    def tell_nvml(self, name, value):
        """fake_nvml.c has the names."""
        self.write(f"nvml/{name}", value)

    def nvml_was_asked_about(self, gpu):
        return (self._root / f"nvml/{gpu}.asked").exists()

    def add_amd(self, gpus=4):
        nodes = "/sys/class/kfd/kfd/topology/nodes"
        for cpu in range(8):  # So that node 10 must come after node 9.
            self.write(f"{nodes}/{cpu}/properties", "cpu_cores_count 16\nsimd_count 0")
        for gpu in range(gpus):
            self.write(
                f"{nodes}/{8 + gpu}/properties",
                f"cpu_cores_count 0\nsimd_count 440\ndrm_render_minor {128 + gpu}\n"
                f"unique_id {0xABC0 + gpu}",
            )
            self.tell_amd(gpu, "config", bytes([0x02, 0x10, 0x0C, 0x74, 6, 4, 0x10, 0]))
            self.tell_amd(gpu, "mem_info_vram_total", 64 * GIB)
            self.tell_amd(gpu, "mem_info_vram_used", 11 << 20)
            self.tell_amd(gpu, "ras/umc_err_count", "ue: 0\nce: 3")
        self.add_files("kfd", *(f"dri/renderD{128 + gpu}" for gpu in range(gpus)))

    def tell_amd(self, gpu, name, value):
        self.write(f"/sys/class/drm/renderD{128 + gpu}/device/{name}", value)

    def add_intel(self, addresses, tiles=1):
        for number, address in enumerate(addresses):
            self.write(f"/sys/class/pci/{address}/vendor", "0x8086")
            for tile in range(tiles):
                self.write(f"/sys/class/pci/{address}/drm/card{number}/gt/gt{tile}/id", tile)
            self.write(f"/sys/class/drm/renderD{128 + number}/dev", f"226:{128 + number}")
            link = self._root / f"sys/class/drm/renderD{128 + number}/device"
            link.symlink_to(f"../../pci/{address}")
            self.add_files(f"dri/renderD{128 + number}")

    def add_port(self, device, state="4: ACTIVE", received=10**9, layer="InfiniBand"):
        port = f"/sys/class/infiniband/{device}/ports/1"
        self.write(f"{port}/state", state)
        self.write(f"{port}/phys_state", "2: Polling" if "DOWN" in state else "5: LinkUp")
        self.write(f"{port}/link_layer", layer)
        if received is not None:
            self.write(f"{port}/counters/port_rcv_data", received)
            self.write(f"{port}/counters/link_downed", 0)

    @contextlib.contextmanager
    def memory(self, available, total=512 * GIB):
        self.write("meminfo", f"MemTotal: {total >> 10} kB\nMemAvailable:   {available >> 10} kB")
        self.host.run(["mount", "--bind", self._root / "meminfo", "/proc/meminfo"])
        yield
        self.host.run(["umount", "/proc/meminfo"])


@functools.cache
def _build_nvml():
    prefix = pythons.conda_python("nvml").parents[1]
    (header,) = prefix.glob("targets/*/include/nvml.h")
    folder = tempfile.TemporaryDirectory(prefix="fake-nvml-")
    source = Path(__file__).with_name("fake_nvml.c")
    library = os.path.join(folder.name, "libnvidia-ml.so.1")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-I", header.parent, source, "-o", library], check=True
    )
    return folder
