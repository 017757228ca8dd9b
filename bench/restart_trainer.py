"""The PyTorch trainer of compare_restarts.py. It trains until it is killed."""

import os
import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

FEATURES = 256
# As with a GPU, the trainer's CPU is mostly free.
STEP_SECONDS = 0.1


def main() -> None:
    dist.init_process_group("gloo")
    layers = [torch.nn.Linear(FEATURES, FEATURES) for _ in range(4)]
    model = DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        optimizer.zero_grad()
        model(torch.randn(32, FEATURES)).square().mean().backward()
        optimizer.step()

    step()
    with open(os.environ["STARTS"], "w") as starts:
        print(os.getpid(), file=starts)
    while True:
        time.sleep(STEP_SECONDS)
        step()


if __name__ == "__main__":
    main()
