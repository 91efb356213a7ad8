"""Finds the wheels that some source distributions fetch in place of building."""

from packaging.version import Version

from cudafit.index.links import IndexFile
from cudafit.index.offers import installable, offers
from cudafit.index.platform import Platform
from cudafit.index.session import Session
from cudafit.model.errors import CudafitError


def wheel_of_stub(
    index: str, name: str, version: Version, platform: Platform, session: Session
) -> IndexFile | None:
    """Returns the wheel that a stub sdist would fetch from the index that it names.

    Returns None if that index has no such wheel, or does not answer.
    """
    try:
        links = session.impatient().flat_page(f"{index.rstrip('/')}/{name}/")
    except CudafitError:
        return None
    usable = installable(offers(name, links), platform)
    return next((offer.link for offer in usable if offer.tags and offer.version == version), None)


def wheel_at(url: str, session: Session) -> IndexFile | None:
    """Returns the wheel at a URL, or None unless the server confirms that it is there."""
    if session.settings.offline:
        return None
    try:
        session.impatient().client.fetch(url, lambda response: None, method="HEAD")
    except CudafitError:
        return None
    return IndexFile.of_url(url)
