"""Poetry's version constraints."""

import pytest

from cudafit.model.errors import CudafitError
from cudafit.projects.poetry import specifier_of
from cudafit.projects.stack import ProjectFile
from tests.support.making import write_files

FILE = ProjectFile("file:///pyproject.toml", "")


@pytest.mark.parametrize(
    ("constraint", "specifier"),
    [
        ("*", ""),
        ("^1.2", ">=1.2,<2.0"),
        ("^0.0.3", ">=0.0.3,<0.0.4"),
        ("~1.2", ">=1.2,<1.3"),
        ("2.1.0+cu118", "==2.1.0+cu118"),
        ("1.2.*", "==1.2.*"),
        (">=1 <2", ">=1,<2"),
        (">= 1, != 1.3.*", ">=1,!=1.3.*"),
        ("^3 || ^1", ">=3,<4"),
        ("^1!2", ">=1!2,<1!3"),
        (">=3.8.*", ">=3.8"),
    ],
)
def test_a_constraint_as_pip_spells_it(constraint, specifier):
    assert specifier_of(FILE, constraint) == specifier


@pytest.mark.parametrize("constraint", ["latest", "^1, ^2"])
def test_a_constraint_that_poetry_refuses(constraint):
    with pytest.raises(CudafitError, match=r"pyproject\.toml: .*version"):
        specifier_of(FILE, constraint)


@pytest.mark.usefixtures("stocked")
@pytest.mark.parametrize(("python", "verdict"), [("3.9", "fails"), ("3.10", "fits")])
def test_each_alternative_of_a_python_counts(check, home, python, verdict):
    text = '[tool.poetry.dependencies]\nplain = "*"\n'
    text += 'kernels = {version = "2.0", python = "<3.10 || >=3.12"}\n'
    write_files(home, {"pyproject.toml": text})
    assert check(".", "--python", python).verdict == verdict
