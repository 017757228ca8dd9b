"""How the figures are printed."""

from collections.abc import Sequence
from statistics import median


def show(label: str, samples: Sequence[float], unit: str, note: str = "") -> None:
    spread = f"{min(samples):.2f}-{max(samples):.2f}" if len(samples) > 1 else ""
    line = f"  {label:48} {median(samples):9.2f} {unit:3} {spread:>17}  {note}"
    print(line.rstrip(), flush=True)


def show_ratio(label: str, ours: Sequence[float], theirs: Sequence[float], note: str = "") -> None:
    show(label, [median(ours) / median(theirs)], "x", note)
