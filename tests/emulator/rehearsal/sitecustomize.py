"""With this folder on PYTHONPATH, every process takes the emulator for a GPU."""

from gpusvm._backends import cuda
from tests.emulator import fake_cupy

cuda.load_cupy = lambda: (fake_cupy, fake_cupy.xp)
