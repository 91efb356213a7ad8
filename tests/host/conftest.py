import pytest

from cudafit.host.probe import probe_machine
from tests.support.fake_driver import fake_driver, fake_root


@pytest.fixture
def machine(toolchain, tmp_path):
    """Probe a fake machine whose kernel module is `module`, and whose libraries are `driver`."""

    def probe(cards, *, module="580.65.06", env=None, files=None, devices=None, seconds=30, **fake):
        root = fake_root(tmp_path / "root", cards, module=module, files=files, devices=devices)
        variables = fake_driver(toolchain, tmp_path / fake.pop("folder", "lib"), cards, **fake)
        return probe_machine(root, variables | (env or {}), seconds)

    return probe
