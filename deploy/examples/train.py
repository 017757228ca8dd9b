"""A small DistributedDataParallel trainer for the CPU. Nothing in it is specific to sdrv.

    sdrv-client --nproc-per-node 4 -- python train.py
    srun sdrv-client --max-restarts 3 -- python train.py --checkpoint model.pt

It fits a linear model, and ends with an all-reduce whose result proves that every rank took part.
With a checkpoint, TERM or USR1 makes it save and exit with 128 plus the signal's number.
"""

from __future__ import annotations

import argparse
import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

FEATURES = 8
BATCH_SIZE = 32


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Train a small model on every rank.")
    parser.add_argument("--steps", type=int, default=50, help="optimizer steps in all")
    parser.add_argument("--checkpoint", type=Path, help="resume from and save to this shared file")
    parser.add_argument("--save-every", type=int, default=10, help="steps between checkpoints")
    return parser.parse_args()


def report(message: str) -> None:
    if dist.get_rank() == 0:
        print(message, flush=True)


def batch(step: int) -> tuple[torch.Tensor, torch.Tensor]:
    """This rank's data. It depends on the step alone, so a resumed run sees the same."""
    generator = torch.Generator().manual_seed(step * dist.get_world_size() + dist.get_rank())
    inputs = torch.randn(BATCH_SIZE, FEATURES, generator=generator)
    return inputs, inputs.sum(dim=1, keepdim=True)


def resume(path: Path | None, model: torch.nn.Module) -> int:
    """Returns the number of steps that are already done."""
    if path is None or not path.exists():
        return 0
    checkpoint = torch.load(path)
    model.load_state_dict(checkpoint["model"])
    report(f"resumed after step {checkpoint['step']}")
    return int(checkpoint["step"])


def save(path: Path, model: torch.nn.Module, step: int) -> None:
    if dist.get_rank() == 0:
        # A rank that is killed while it writes must not spoil the last good checkpoint.
        partial = path.with_name(path.name + ".partial")
        torch.save({"model": model.state_dict(), "step": step}, partial)
        os.replace(partial, path)
        report(f"saved step {step}")


class Interruption:
    """Notes a signal. Ranks get it at different steps, so they must agree on where to stop."""

    def __init__(self) -> None:
        self._number = 0
        for number in (signal.SIGTERM, signal.SIGUSR1):
            signal.signal(number, self._note)

    def _note(self, number: int, _frame: object) -> None:
        self._number = number

    def on_any_rank(self) -> int:
        number = torch.tensor(self._number)
        dist.all_reduce(number, op=dist.ReduceOp.MAX)
        return int(number.item())


def train(model: torch.nn.Module, arguments: argparse.Namespace) -> None:
    done = resume(arguments.checkpoint, model)
    replica = DistributedDataParallel(model)
    optimizer = torch.optim.SGD(replica.parameters(), lr=0.1)
    interruption = Interruption() if arguments.checkpoint else None
    if done < arguments.steps:
        report(f"training steps {done + 1} to {arguments.steps}")
    for step in range(done + 1, arguments.steps + 1):
        inputs, targets = batch(step)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(replica(inputs), targets).backward()
        optimizer.step()
        if interruption is None:
            continue
        signal_number = interruption.on_any_rank()
        if signal_number or step % arguments.save_every == 0 or step == arguments.steps:
            save(arguments.checkpoint, model, step)
        if signal_number:
            dist.barrier()  # A rank that left now could get rank 0 killed before it has saved.
            sys.exit(128 + signal_number)


def main() -> None:
    arguments = parse_arguments()
    dist.init_process_group("gloo")
    model = torch.nn.Linear(FEATURES, 1)
    train(model, arguments)

    inputs, targets = batch(0)
    loss = torch.nn.functional.mse_loss(model(inputs), targets).item()
    total = torch.tensor(dist.get_rank() + 1)
    dist.all_reduce(total)
    size = dist.get_world_size()
    report(f"world of {size}: loss {loss:.4f}, all-reduce of 1..{size} = {total.item()}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
