from pathlib import Path

import cipbench

SUITE = """\
preset: smoke
problems: gaussian
seeds: [0, 1]
methods:
  - gaussian
  - name: csgm
    label: quick
    seeds: [3]
    options: {learning_rate: 1e-4, examples: 2e3, steps: [3, 4]}
"""
TROUBLE = """
import os, signal, time
from pathlib import Path
import numpy as np
import cipbench

class Trouble(cipbench.Method):
    name = "trouble"

    class SampleOptions(cipbench.Options):
        how: str = "none"

    def sample(self, y, draws, rng):
        how = self.sample_options.how
        if how == "raise":
            raise KeyError("oops")
        if how == "full":
            raise OSError(28, "No space left on device")
        if how == "hang":
            Path("hanging").touch()
            sum(range(10**15))
        if how == "greed":
            np.ones(2**30)
        if how == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if how in ("walltime", "stuck"):  # the job ends after some work, or before any
            self.cases = getattr(self, "cases", 0) + 1
            with Path("ended").open("a+") as ended:
                if how == "stuck" or (self.cases == 2 and ended.tell() < 2):
                    print(end=".", file=ended, flush=True)
                    os.killpg(os.getpgid(os.getppid()), signal.SIGKILL)
                    time.sleep(600)
        if how == "worker":
            with Path("calls").open("a") as calls:
                calls.write(".")
            if len(Path("calls").read_text()) == 9:
                os.kill(os.getppid(), signal.SIGKILL)
                time.sleep(600)
        return y + rng.standard_normal((draws, *y.shape))
"""


def suite(text, **arguments):
    Path("suite.yaml").write_text(text)
    return cipbench.run_suite("suite.yaml", **arguments)


def troubled(hows, more=""):
    Path("trouble.py").write_text(TROUBLE)
    methods = f"methods: [{{name: trouble, options: {{how: [{hows}]}}}}]"
    return f"preset: smoke\nproblems: two-moons\nplugins: trouble.py\n{methods}\n{more}"
