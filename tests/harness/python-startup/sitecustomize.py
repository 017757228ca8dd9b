"""Every framework's interpreter in the tests runs this first.

Collecting cycles, while PyTorch is imported and again at the exit, is a third of a test's CPU time.
"""

import atexit
import gc

gc.disable()
atexit.register(gc.freeze)
