import re

from cudafit.facts.causes import causes


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_cause_has_a_section(pytestconfig):
    text = (pytestconfig.rootpath / "docs/causes.md").read_text()
    assert sorted(re.findall(r"^### (.*)$", text, re.M)) == sorted(causes())


def test_links_lead_somewhere(pytestconfig):
    root = pytestconfig.rootpath
    for page in (root / "README.md", *root.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            assert not anchor or anchor in anchors(target), (page.name, path, anchor)


def test_every_cause_that_the_code_names_has_a_row(pytestconfig):
    pattern = re.compile(r'(?:cause ?(?:=|==|!=)|follows=|Cause =) ?"([a-z-]+)"')
    sources = (pytestconfig.rootpath / "src").rglob("*.py")
    named = {cause for source in sources for cause in pattern.findall(source.read_text())}
    # `resolve` passes over a release for a conflict, and a signature may follow any driver fault.
    assert (
        {"no-kernel-image", "stub-library"} <= named <= {*causes(), "conflict", "any-driver-fault"}
    )
