"""The store, with PyTorch's real clients."""

from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "store"
VERSIONS = ["1.13.1", "2.1.2", "2.4.1", "2.9.1", "2.14.1"]

ALL_REDUCE = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
os.write(1, f"total {total.item()}".encode())
dist.destroy_process_group()
"""


@pytest.mark.parametrize("version", VERSIONS)
def test_a_client_cannot_tell_sdrv_from_its_own_server(isolated, conda_python, version):
    python = conda_python(f"torch-{version}")
    server = isolated.start_server()
    played = isolated.run([python, PROGRAMS / "differential.py", server.port, 1])
    assert "calls agree" in played.stdout
    assert "closed a connection" not in server.process.stderr


@pytest.mark.parametrize("version", VERSIONS)
def test_init_destroy_init_with_one_rank_late(isolated, conda_python, version):
    trainer = [conda_python(f"torch-{version}"), PROGRAMS / "reinit.py", "only"]
    job = isolated.run(["sdrv-client", "--nproc-per-node=2", "--store=server", "--", *trainer])
    assert job.stdout.count("is done") == 2


def test_stock_torchrun_meets_on_the_main_port(network, conda_python, sandbox):
    python = conda_python()
    head, *nodes = network.lan("head", "node1", "node2")
    server = head.start_server("--allow", "10.1.0.0/24")
    (sandbox.directory / "train.py").write_text(ALL_REDUCE)
    torchrun = (
        f"{python} -m torch.distributed.run --nnodes 2 --rdzv-backend c10d --rdzv-id stock"
        f" --rdzv-endpoint head:{server.port} --rdzv-conf is_host=0 train.py"
    )
    for agent in [node.start(torchrun) for node in nodes]:
        assert "total 3" in agent.wait().stdout
    assert (
        "torch.rendezvous.stock" in head.run(f"sdrv-ctl --rdzv {server.endpoint} store list").stdout
    )
