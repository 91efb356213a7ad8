"""What a site keeps of its packages, for judging it after a change."""

import json
import tarfile

import pytest

from cudafit.inputs.opening import open_site
from cudafit.model.artifact import DirectUrl
from cudafit.reach.assemble import assemble
from tests.support.making import write_files

SITE = "lib/python3.12/site-packages"
INFO = f"{SITE}/app-1.0.dist-info"
LINES = ("Torch_Audio (>=2.1,<3)", 'jax[cuda12]==0.4.30 ; extra == "gpu"')
METADATA = "Name: app\nVersion: 1.0\n" + "".join(f"Requires-Dist: {line}\n" for line in LINES)
FILES = {"pyvenv.cfg": "", f"{INFO}/METADATA": METADATA, f"{INFO}/INSTALLER": "uv\r\n"}
GIT = {"url": "https://me:secret@example.org/a", "vcs_info": {"vcs": "git", "commit_id": "c0"}}


def app(path):
    site = open_site(path)
    (contents,) = (package for package in site.packages if package.name == "app")
    (package,) = (package for package in assemble(site).packages if package.name == "app")
    for field in ("requires", "requirements", "installer", "origin", "conda"):
        assert getattr(contents, field) == getattr(package, field)
    return package


@pytest.mark.parametrize(
    ("direct_url", "origin"),
    [
        ({"url": "file:///src", "dir_info": {"editable": True}}, DirectUrl("file:///src", True)),
        ({**GIT, "subdirectory": "py"}, DirectUrl("git+https://example.org/a@c0#subdirectory=py")),
        # Poetry 1.3 wrote a colon in the hash, which packaging.direct_url refuses.
        (
            {"url": "file:///a.whl", "archive_info": {"hash": "sha256:c0"}},
            DirectUrl("file:///a.whl", False),
        ),
        ([], None),
        ({"url": 1}, None),
    ],
)
def test_an_installed_package(tmp_path, direct_url, origin):
    package = app(
        write_files(tmp_path, FILES | {f"{INFO}/direct_url.json": json.dumps(direct_url)})
    )
    assert (package.requires, package.requirements) == (("torch-audio", "jax"), LINES)
    assert (package.installer, package.origin) == ("uv", origin)


def test_a_package_in_an_image(tmp_path):
    files = {f"usr/{name}": text for name, text in FILES.items() if "/" in name}
    files |= {
        "etc/os-release": "ID=debian",
        "usr/bin/sh": "",
        "usr/bin/python3": "",
        "usr/lib/python3.12/os.py": "",
    }
    with tarfile.open(tmp_path / "root.tar", "w") as archive:
        archive.add(write_files(tmp_path / "root", files), ".")
    assert app(tmp_path / "root.tar").installer == "uv"


def test_a_distribution_from_conda_keeps_both_lists(tmp_path):
    record = {"name": "py-app", "depends": ["pytorch >=2 cuda*"], "files": [f"{INFO}/METADATA"]}
    package = app(write_files(tmp_path, FILES | {"conda-meta/py-app.json": json.dumps(record)}))
    assert (package.installer, package.requirements) == ("conda", LINES)
    assert package.conda.depends == ("pytorch >=2 cuda*",)
