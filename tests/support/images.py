"""Makes layers and OCI layouts by hand, for what real tools would refuse to write."""

import gzip
import hashlib
import io
import json
import tarfile

from tests.support.making import contents


class To(str):
    """A symbolic link's target."""


def layer(files, mode=0o644):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, source in files.items():
            member, data = tarfile.TarInfo(name), b""
            member.mode = mode
            if isinstance(source, To):
                member.type, member.linkname = tarfile.SYMTYPE, source
            else:
                member.size = len(data := contents(source))
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def layout(folder, *layers, env=(), cmd=None, arches=("amd64",)):
    """Each layer is its files, or a tar archive."""
    (folder / "blobs/sha256").mkdir(parents=True)

    def store(value, kind):
        data = value if isinstance(value, bytes) else json.dumps(value).encode()
        (folder / "blobs" / digest(data).replace(":", "/")).write_bytes(data)
        media = f"application/vnd.oci.image.{kind}"
        return {"mediaType": media, "digest": digest(data), "size": len(data)}

    tars = [each if isinstance(each, bytes) else layer(each) for each in layers]
    packed = [store(gzip.compress(tar, 1, mtime=0), "layer.v1.tar+gzip") for tar in tars]
    manifests = []
    for arch in arches:
        platform = {"architecture": arch, "os": "linux"}
        config = platform | {
            "config": {"Env": list(env), "Cmd": cmd},
            "rootfs": {"type": "layers", "diff_ids": list(map(digest, tars))},
        }
        manifest = {"schemaVersion": 2, "config": store(config, "config.v1+json"), "layers": packed}
        manifests.append(store(manifest, "manifest.v1+json") | {"platform": platform})
    (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": manifests}))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return folder
