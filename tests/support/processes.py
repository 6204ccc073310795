"""Running a script in a process of its own."""

import os
import subprocess
import sys

from ..conftest import ROOT


def python(code, cwd=ROOT, **environment):
    command, env = [sys.executable, "-c", code], os.environ | environment
    done = subprocess.run(command, cwd=cwd, env=env, text=True, capture_output=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return done.stdout
