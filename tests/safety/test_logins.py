"""A marked password, given through each input that can hold one, is in no output and no file."""

import subprocess

import pytest

from cudafit import CudafitError, check
from cudafit.model.logins import without_logins
from tests.support.making import write_files
from tests.support.packages import wheel

MARK = "s3cretMARK"
T4 = ("--gpu", "t4", "--driver", "580")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("'https://me:p@ss@host/x' y@z", "'https://host/x' y@z"),
        ("git+https://TOKEN@host/x.git@v1", "git+https://host/x.git@v1"),
        ("https://me:pa/ss@host/x", "https://host/x"),
        ("-i me:pass@host/simple", "-i host/simple"),
        ("http:/me:pass@127.0.0.1:80/t.json", "http:/127.0.0.1:80/t.json"),
        ("file:///here/me%3Apass%40a.example/simple", "file:///here/a.example/simple"),
        ("https://h/w.whl?a=1&X-Amz-Signature=abc'", "https://h/w.whl?a=1&X-Amz-Signature=****'"),
        ("{'Authorization': 'Bearer abc.d'}", "{'Authorization': 'Bearer ****'}"),
        *(
            (same, same)
            for same in (
                "ssh://git@host/x.git git@host:x.git http://host:8080/x.git@v1",
                "docker://ubuntu:22.04@sha256:abc name:tag@sha256:abc",
                "std::cout@GLIBCXX_3.4 libc.so.6:memcpy@GLIBC_2.14 app @ file:///a@b/c.whl",
                'root@box:/work# exec "$@" "${all[@]}"',
            )
        ),
    ],
)
def test_what_is_hidden(text, shown):
    assert without_logins(text) == shown


def files_with_mark(home, but=()):
    files = (path for path in home.rglob("*") if path.is_file() and not path.is_symlink())
    return [path for path in files if path.name not in but and MARK.encode() in path.read_bytes()]


def test_no_command_shows_or_stores_it(index, cudafit, home, bad, good, monkeypatch):
    index.login = f"me:{MARK}"
    url = index.add(wheel("app", files={"app/libk.so": good.read_bytes()}))
    index.add(wheel("other", files={"other/libk.so": bad.read_bytes()}))
    url, simple, root = (u.replace("://", f"://me:{MARK}@") for u in (url, index.url, index.root))
    given = {
        "list.txt": f"--extra-index-url {simple}\napp @ {url}\n",
        "wrong.txt": f"app @@ {url}\n",
        "job.log": f"RuntimeError: CUDA error: no kernel image is available for execution {url}\n",
        "setup.py": "",
    }
    write_files(home, given)
    monkeypatch.setenv("PIP_INDEX_URL", simple)
    monkeypatch.setenv("PIP_RETRIES", "0")
    commands = [
        *(
            ("check", "other", "-i", simple, how)
            for how in ("-v", "--json", "--html", "--markdown")
        ),
        ("check", url, "--json"),
        ("check", f"{root}/files/gone-1-py3-none-any.whl"),
        ("check", "-r", "wrong.txt"),
        ("check", "app", "-i", simple.partition("://")[2]),
        ("check", good, "--target", f"{root}/t.json"),
        ("check", f"docker://{root.partition('://')[2]}/app"),
        ("check", good, "--ignore", root),
        (root,),
        *(("resolve", "-r", "list.txt", "--emit", to) for to in ("requirements", "uv")),
        ("resolve", "-r", "list.txt", "--install", "env", "--json"),
        ("explain", "job.log"),
        ("explain", "job.log", "--json"),
        ("build", f"git+{root}/x.git", "--plan", "--json"),
        *(
            ("build", ".", *T4, *how, "--", "--extra-index-url", simple)
            for how in (["--plan", "-v"], ["--plan", "--json"], ["--emit", "dockerfile"])
        ),
    ]
    for command in commands:
        result = cudafit(*command, *(() if "--" in command else T4))
        assert result.out + result.error
        assert MARK not in result.out + result.error, command
    assert (home / "env").exists()
    assert not files_with_mark(home, but=given)
    with pytest.raises(CudafitError) as raised:
        check(good, target=f"{root}/t.json")
    assert MARK not in str(raised.value)


def test_a_build_uses_it_and_keeps_it_nowhere(builder, home, good, index, capsys):
    from cudafit.report.json import print_json

    url = f"https://me:{MARK}@host/simple"
    step = f'[ ${{#2}} = {len(url)} ]; echo "$@"; if grep -r "$2" "$WORK"; then exit 1; fi; '
    outcome = builder.build(step + f'cp {good} "$OUT"', "--extra-index-url", url)
    assert outcome.verdict == "fits"
    print_json(outcome)
    assert MARK not in capsys.readouterr().out
    assert "https://host/simple" in (builder.out / "cudafit-build.log").read_text()
    assert not files_with_mark(home)


def test_git_is_given_the_login_and_the_clone_does_not_keep_it(home, monkeypatch):
    from cudafit.build.source import place
    from cudafit.model.build import Source

    # A transport that serves one repository, and only to the right login.
    helper = f'#!/bin/sh\n[ "$2" = own://me:{MARK}@host/x.git ] || exit 1\n'
    helper += "read _; echo connect; echo; read _; echo; "
    write_files(home, {"bin/git-remote-own": helper + f"exec git upload-pack {home}/x\n"})
    (home / "bin/git-remote-own").chmod(0o755)
    monkeypatch.setenv("PATH", str(home / "bin"), prepend=":")
    commit = "git -C x -c user.name=a -c user.email=a@b commit -q --allow-empty -m x"
    subprocess.run(f"git init -q x && {commit}", shell=True, check=True)
    source = Source(kind="git", location=f"own://me:{MARK}@host/x.git", name="x")
    assert len(place(source, home / "clone").revision) == 40
    assert not files_with_mark(home / "clone")
