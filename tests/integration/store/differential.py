"""`differential.py PORT SEED` makes the same random calls on sdrv and on PyTorch's own server.

It stays clear of the cases in which that server has a bug, or depends on a race.
"""

import itertools
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import torch
from torch.distributed import TCPStore

STEPS = 600
TIMEOUT = timedelta(seconds=100)
VERSION = tuple(int(part) for part in torch.__version__.split(".")[:2])
KEYS = ["a", "b", "nested/key", "späce d", "k" * 300]


def has(method):
    return hasattr(TCPStore, method)


class Player:
    """Several clients of one store, and a transcript of what they were told."""

    def __init__(self, port, seed):
        self.random = random.Random(seed)
        self.free = [TCPStore("127.0.0.1", port, timeout=TIMEOUT) for _ in range(4)]
        self.threads = ThreadPoolExecutor(len(self.free))
        self.present = set()
        self.serial = itertools.count()
        self.transcript = []
        self.steps = [self.set, self.get, self.add, self.compare_set, self.delete, self.blocked]
        if has("append"):
            self.steps += [self.append, self.multi_set, self.multi_get, self.time_out]
        if has("check"):
            self.steps.append(self.check)
        if has("queue_push"):
            self.steps += [self.queue, self.clone]
        if has("list_keys"):
            self.steps.append(self.list_keys)

    def play(self):
        for _ in range(STEPS):
            self.random.choice(self.steps)()
        return self.transcript

    def call(self, method, *arguments):
        client = self.random.choice(self.free)
        try:
            result = getattr(client, method)(*arguments)
        except RuntimeError as error:
            result = type(error).__name__
        if method == "list_keys":
            result = sorted(result)
        # A write has no reply. The count also makes sure that it has arrived.
        self.transcript.append((method, arguments, result, client.num_keys()))
        return result

    def key(self):
        return self.random.choice(KEYS)

    def some_present(self):
        return self.random.choices(sorted(self.present), k=3) if self.present else []

    def value(self):
        # Before libuv, every empty value takes 200 ms.
        size = self.random.choice([1, 2, 30, 600, 1 if VERSION < (2, 4) else 0])
        return self.random.randbytes(size)

    def set(self):
        self.present.add(key := self.key())
        self.call("set", key, self.value())

    def append(self):
        self.present.add(key := self.key())
        self.call("append", key, self.random.randbytes(5))

    def multi_set(self):
        self.present.update(keys := self.random.choices(KEYS, k=3))
        self.call("multi_set", keys, [self.value() for _ in keys])

    def add(self):
        key = self.random.choice(["count", "total"])
        if self.random.random() < 0.2:
            self.call("set", key, self.random.choice([" 12", "12abc", "+3", "1.9", "0x10"]))
        self.call("add", key, self.random.choice([0, 1, -7, 2**40]))
        self.call("get", key)

    def compare_set(self):
        key = self.key()
        current = self.call("get", key) if key in self.present else b""
        expected = self.random.choice([current, b"other"])
        if expected == current:
            self.present.add(key)
        self.call("compare_set", key, expected, self.random.randbytes(4))

    def delete(self):
        self.present.discard(key := self.key())
        self.call("delete_key", key)

    def get(self):
        for key in self.some_present():
            self.call("get", key)

    def multi_get(self):
        if keys := self.some_present():
            self.call("multi_get", keys)

    def check(self):
        self.call("check", self.random.sample([*KEYS, "queue"], 2))

    def list_keys(self):
        self.call("list_keys")

    def clone(self):
        self.free.append(self.free.pop(0).clone())

    def queue(self):
        if self.random.random() < 0.5:
            self.call("queue_push", "queue", self.value())
        else:
            self.call("queue_pop", "queue", False)
        self.call("queue_len", "queue")

    def time_out(self):
        key = f"late/{next(self.serial)}"
        self.call("wait", [key], timedelta(milliseconds=2))
        self.call("set", key, "too late")

    def blocked(self):
        """One client blocks on a new key while the others go on, until one of them ends that."""
        if len(self.free) == 1:
            return
        key = f"awaited/{next(self.serial)}"
        writes = [("set", key, "1"), ("add", key, 1)]
        waits = [("get", key), ("wait", [key, key])]
        if has("append"):
            writes += [("append", key, "1"), ("multi_set", [key], ["1"])]
            waits.append(("multi_get", [key, key]))
        pairs = [(wait, write) for wait in waits for write in writes]
        if has("queue_push"):
            pairs += 3 * [(("queue_pop", key), ("queue_push", key, "item"))]
        if has("barrier"):
            pairs += 3 * [(("barrier", key, 2), None)]
        (method, *arguments), write = self.random.choice(pairs)

        client = self.free.pop()
        outcome = self.threads.submit(getattr(client, method), *arguments)
        if write:
            for step in self.random.choices(self.steps, k=3):
                step()
            self.transcript.append((key, "ended early", outcome.done()))
            self.call(*write)
        else:
            # No steps in between: whether the first caller has made the key yet is a race.
            self.call(method, *arguments)
        self.transcript.append((method, arguments, outcome.result()))
        self.free.append(client)


def main(port, seed):
    own = TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False, timeout=TIMEOUT)
    expected = Player(own.port, seed).play()
    actual = Player(port, seed).play()
    for index, (theirs, ours) in enumerate(zip(expected, actual)):  # noqa: B905
        assert ours == theirs, f"seed {seed}, call {index}: {ours}, where PyTorch gave {theirs}"
    assert len(actual) == len(expected) > STEPS

    client = TCPStore("127.0.0.1", port, timeout=TIMEOUT)
    largest = random.randbytes(8 << 20)
    client.set("largest", largest)
    assert client.get("largest") == largest
    print(len(actual), "calls agree:", *sorted({call[0] for call in actual if "/" not in call[0]}))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
