"""The packages that are built once for each release of a framework, and must move with it."""

from cudafit.facts.frameworks import families
from cudafit.facts.known_packages import known_packages
from cudafit.model.artifact import Artifact, Package
from cudafit.model.versions import Version, leading_version


def companion_for(name: str, framework_release: Version) -> str:
    """Returns the requirement for a companion's releases that go with a release of torch.

    It is the bare name where no table pairs them. An installer then goes by their metadata.
    """
    row = known_packages().get(name)
    if row and row.paired and framework_release[:1] == (2,) and framework_release[1:]:
        return name + row.paired.releases_for(framework_release[1])
    return name


def moving_with(framework: Package, release: Version, artifact: Artifact) -> dict[str, str]:
    """Returns the requirement of each companion that must follow a framework to another build."""
    family = families().get(framework.framework or "")
    stays_in_release = release == leading_version(framework.version)
    specs = {}
    for package in map(artifact.package_named, family.companions if family else ()):
        if not package or package.origin or package.conda:
            continue
        if stays_in_release and package.version:
            specs[package.name] = f"{package.name}=={package.version.partition('+')[0]}"
        elif package.name in known_packages() or framework.name in package.requires:
            specs[package.name] = companion_for(package.name, release)
    return specs
