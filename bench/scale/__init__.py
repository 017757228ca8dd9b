"""The parts of measure_scale.py."""
