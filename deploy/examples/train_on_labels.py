"""A DistributedDataParallel trainer for the CPU that gets its labels from serve_labels.py.

It finds that service, whose role is `labels`, through SDRV_LABELS_ADDR and SDRV_LABELS_PORT.
"""

import argparse
import json
import os
import socket
import time
from http.client import HTTPConnection

import torch
import torch.distributed as dist
from torch.distributed.elastic.multiprocessing.errors import record
from torch.nn.parallel import DistributedDataParallel

FEATURES = 8
BATCH_SIZE = 32
SERVICE = os.environ["SDRV_LABELS_ADDR"], int(os.environ["SDRV_LABELS_PORT"])


def wait_for_service() -> None:
    """Roles start together, so it may still be loading. If it fails, sdrv ends this wait."""
    while True:
        try:
            return socket.create_connection(SERVICE).close()
        except ConnectionRefusedError:
            time.sleep(0.1)


def labels_of(inputs: torch.Tensor) -> torch.Tensor:
    connection = HTTPConnection(*SERVICE)
    connection.request("POST", "/", json.dumps(inputs.tolist()))
    with connection.getresponse() as response:
        return torch.tensor(json.load(response))


def report(message: str) -> None:
    if dist.get_rank() == 0:
        print(message, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small model on a service's labels.")
    parser.add_argument("--steps", type=int, default=50, help="optimizer steps")
    steps = parser.parse_args().steps

    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())
    model = DistributedDataParallel(torch.nn.Linear(FEATURES, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    wait_for_service()
    report(f"training {steps} steps")
    loss = torch.tensor(float("nan"))
    for _ in range(steps):
        inputs = torch.randn(BATCH_SIZE, FEATURES)
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), labels_of(inputs))
        loss.backward()
        optimizer.step()
    report(f"{dist.get_world_size()} trainers: loss {loss.item():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    # With this rank's exception, sdrv can tell the service's failure from the trainer's.
    record(main)()
