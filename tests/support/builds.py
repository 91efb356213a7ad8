"""Real builds of a few lines of shell. They compile nothing, so an empty toolchain will do."""

import json

from cudafit.build import running
from cudafit.build.lock import BuildLock, write_lock
from cudafit.build.planning import BuildOptions, make_plans
from cudafit.build.storage import store
from cudafit.host.choose import choose_targets

PINS = ("nothing",)


class Builder:
    def __init__(self, home):
        self.source, self.out, self.recipe = home / "source", home / "dist", home / "recipe.toml"
        self.source.mkdir()
        self.targets = choose_targets(gpus=["t4"], driver="580")
        tools = store() / "toolchains" / running._digest(PINS)
        tools.mkdir(parents=True)
        (tools / "complete").touch()

    def plans(self, step, *arguments, source=None):
        self.recipe.write_text(
            f'format = 1\nname = "mine"\n[[releases]]\ncompile = {json.dumps(step)}\n'
        )
        wishes = BuildOptions(recipe=str(self.recipe), arguments=arguments)
        return make_plans(str(source or self.source), self.targets, wishes)

    def build(self, step, *arguments, source=None):
        plans = self.plans(step, *arguments, source=source)
        return running.build(plans, self.targets, self.out, None, lambda _: None, PINS)

    def command(self, step):
        """The arguments with which the command line makes the same build."""
        lock = self.recipe.with_suffix(".lock")
        write_lock(
            lock, BuildLock(plan=self.plans(step)[0], toolchain=PINS, targets=(*self.targets,))
        )
        return ["build", lock, "--out", self.out]
