"""pip's and uv's settings, and the secrecy of what is in them."""

import ssl
import subprocess

import pytest

from cudafit.files import cache
from cudafit.index.settings import user_settings
from tests.support.packages import wheel

LOGIN = "ada:s3cret/@"


def with_login(url):
    return url.replace("://", "://ada:s3cret%2F%40@")


@pytest.fixture
def private(index, libraries):
    index.login = LOGIN
    index.add(wheel("app", requires=["backend"]))
    index.add(wheel("backend", files={"backend/lib.so": libraries.h100}, padding=2 << 20))
    return index


@pytest.mark.parametrize("way", ["flag", "variable", "pip.conf", "uv.toml", "netrc", "file", "url"])
def test_a_login_is_used_and_never_shown(private, check, home, monkeypatch, way):
    url, arguments = with_login(private.url), ["app"]
    if way == "flag":
        arguments += ["--index-url", url]
    elif way == "variable":
        monkeypatch.setenv("UV_DEFAULT_INDEX", url)
    elif way == "pip.conf":
        monkeypatch.delenv("PIP_INDEX_URL")
        monkeypatch.setenv("PIP_CONFIG_FILE", str(home / way))
        (home / way).write_text(f"[global]\nindex_url = {url}\nextra-index-url = {url}\n")
    elif way == "uv.toml":
        monkeypatch.delenv("UV_NO_CONFIG")
        monkeypatch.setenv("UV_INDEX_OUR_OWN_USERNAME", "ada")
        monkeypatch.setenv("UV_INDEX_OUR_OWN_PASSWORD", "s3cret/@")
        (home / way).write_text(f'[[index]]\nname = "our-own"\nurl = "{private.url}"\n')
    elif way == "netrc":
        (home / ".netrc").write_text("machine 127.0.0.1 login ada password s3cret/@\n")
    elif way == "file":
        (home / way).write_text(f"-i {url}\napp\n")
        arguments = ["-r", way]
    else:
        arguments = [with_login(f"{private.root}/files/{list(private.files)[1]}?token=s3cret")]
    commands, real_run = [], subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda a, **k: commands.append(a) or real_run(a, **k))

    result = check(*arguments)

    assert result.verdict == "fails"
    assert "s3cret" not in f"{result.out} {result.error} {commands}"
    kept = [path.read_bytes()[4:] for path in (home / "cache").rglob("*-*") if path.is_file()]
    assert kept
    assert not any(b"s3cret" in cache.unpacked(data) for data in kept)


def test_errors_hold_no_login(private, refusal, home):
    wrong = private.url.replace("://", "://ada:s3cret@")
    (home / "r").write_text(f"app @ {wrong} x\n")
    private.add(wheel("broken", requires=["absent"]))
    errors = [
        refusal("app", "--index-url", wrong),
        refusal("broken", "--index-url", with_login(private.url)),
        refusal("absent", "--index-url", with_login(private.url)),
        refusal("app", "--index-url", private.url.replace("://", "://ada:s3cret/x@")),
        refusal(private.url.replace("://", "://ada:s3cret/x@")),
        refusal(f"{wrong}/a-1-py3-none-any.whl?token=s3cret"),
        refusal("-r", "r"),
    ]
    assert "401 Unauthorized" in errors[0]
    assert not [error for error in errors if "s3cret" in error]


def test_a_login_does_not_follow_a_redirect_to_another_server(private, serve, check):
    private.files_at = storage = serve()
    storage.files = private.files
    assert check("backend", "--no-deps", "-i", with_login(private.url)).verdict == "fails"
    assert {login for _, _, login in storage.requests} == {None}


@pytest.mark.parametrize("flags", [[], ["--no-deps"]])
@pytest.mark.parametrize(
    ("variable", "name"), [("PIP_EXTRA_INDEX_URL", "app 2.0"), ("UV_INDEX", "app 1.0")]
)
def test_extra_indexes_rank_as_in_their_own_tool(
    index, serve, check, monkeypatch, variable, name, flags
):
    extra = serve()
    monkeypatch.setenv(variable, extra.url)
    extra.add(wheel("app", "1.0"))
    index.add(wheel("app", "2.0"))
    assert check("app", *flags).results[0]["artifact"] == name


def test_find_links_with_no_index(index, check, home, monkeypatch, libraries):
    name, data = wheel("app", files={"app/lib.so": libraries.h100})
    (home / name).write_bytes(data)
    monkeypatch.setenv("PIP_FIND_LINKS", f"{home} {home / 'absent'}")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    assert check("app").verdict == "fails"
    assert index.requests == []


def test_a_standing_constraint_holds_unless_a_release_is_named(index, check, home, monkeypatch):
    index.add(wheel("app", "1.0"))
    index.add(wheel("app", "2.0"))
    (home / "pins").write_text("app<2")
    monkeypatch.setenv("PIP_CONSTRAINT", "pins")
    assert [row["artifact"] for row in check("app", "app==2.0").results] == ["app 1.0", "app 2.0"]


def test_a_private_certificate(home, serve, check, refusal, monkeypatch):
    names = ("subjectAltName=IP:127.0.0.1", "basicConstraints=critical,CA:FALSE")
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=index"]
    command += ["-keyout", "key", "-out", "cert", *(w for n in names for w in ("-addext", n))]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert", "key")
    index = serve(tls)
    index.add(wheel("app"))
    monkeypatch.setenv("PIP_INDEX_URL", index.url)
    assert "certificate verify failed" in refusal("app")
    for variable, value in (("PIP_CERT", str(home / "cert")), ("PIP_TRUSTED_HOST", "127.0.0.1")):
        with monkeypatch.context() as patch:
            patch.setenv(variable, value)
            assert check("app", "--no-cache").verdict == "fits"
    monkeypatch.setenv("PIP_CERT", "absent.pem")
    assert "absent.pem" in refusal("app")


def test_the_nearer_setting_wins(home, monkeypatch):
    monkeypatch.delenv("PIP_CONFIG_FILE")
    monkeypatch.delenv("UV_NO_CONFIG")
    (home / ".config/pip").mkdir(parents=True)
    (home / ".config/pip/pip.conf").write_text("\ufeff[global]\r\nindex-url = file:///pip\r\n")
    assert user_settings().index == "file:///pip"
    (home / "pyproject.toml").write_text('[[tool.uv.index]]\nurl = "file:///uv"\ndefault = true')
    assert user_settings().index == "file:///uv"
    monkeypatch.setenv("PIP_INDEX_URL", "file:///variable")
    assert user_settings().index == "file:///variable"
