import os
import time
from pathlib import Path

import sweeper


class Config(sweeper.Config):
    rate: float = 1
    steps: int = 10
    switch: int = 0  # until this step the rate is 100
    seed: int = 0
    parent: float | None = None  # the rate of a trial whose total this one starts from
    fault: str = ""
    pause: float = 0


def needs(config):
    if config.parent is None:
        return {}
    return {"parent": sweeper.Need(__name__, {"rate": config.parent, "fault": "raise" * (config.parent < 0)})}


class Stack(sweeper.Stack):
    def __init__(self, configs, trials):
        super().__init__(configs, trials)
        self.totals = [float((t.needs["parent"] / "total").read_text()) if t.needs else 0.0 for t in trials]

    def advance(self, start, stop):
        for step in range(start + 1, stop + 1):
            time.sleep(self.configs[0].pause)
            for member, (config, trial) in enumerate(zip(self.configs, self.trials)):
                if step == 5 and config.fault == "raise":
                    raise RuntimeError("as asked")
                if step == 5 and config.fault == "crash":
                    os._exit(1)
                self.totals[member] += 100 if step <= config.switch else config.rate
                broken = step == 5 and config.fault == "diverge"
                trial.report({"loss": float("nan") if broken else self.totals[member]}, step)

    def state(self, member):
        return self.totals[member]

    def load(self, member, state):
        self.totals[member] = state

    def finish(self):
        for trial, total in zip(self.trials, self.totals):
            (trial.outputs / "total").write_text(str(total))

    @classmethod
    def steps(cls, config):
        return config.steps

    @classmethod
    def shape(cls, config):
        return config.pause

    @classmethod
    def prefixes(cls, config):
        whole = config.model_copy(update={"steps": 0})
        early = whole.model_copy(update={"rate": 0.0, "switch": -1})
        first = [sweeper.Prefix(min(config.switch, config.steps), early)] * bool(config.switch)
        return first + [sweeper.Prefix(config.steps, whole)] * (config.switch < config.steps)
