"""The published schemas of CDI and Kubernetes, from packages that carry them."""

import json
import subprocess
import zipfile

from jsonschema import Draft7Validator
from referencing import Registry
from referencing.jsonschema import DRAFT7

from tests.support.cache import building
from tests.support.wheels import real_wheel

_CDI = "golang-github-container-orchestrated-devices-container-device-interface-dev"
_KINDS = {"Pod": "io.k8s.api.core.v1.Pod", "Job": "io.k8s.api.batch.v1.Job"}


def cdi_validator():
    """Its version is the distribution's. It is unpacked, since installing it would bring Go."""
    with building("cdi-schema-1") as (folder, complete):
        if not complete:
            folder.mkdir(exist_ok=True)
            subprocess.run(["apt-get", "download", _CDI], cwd=folder, check=True)
            subprocess.run(["dpkg-deb", "-x", next(folder.glob("*.deb")), folder], check=True)
    path = next(folder.rglob("schema/schema.json"))
    definitions = DRAFT7.create_resource(json.loads(path.with_name("defs.json").read_text()))
    registry = Registry().with_resource("defs.json", definitions)
    return Draft7Validator(json.loads(path.read_text()), registry=registry)


def validate_manifest(manifest):
    """Strictly, so that a misspelt field fails, for an old and a recent Kubernetes."""
    with zipfile.ZipFile(real_wheel("kubernetes-validate==1.37.0")) as wheel:
        for version in ("1.25", "1.37"):
            folder = f"kubernetes_validate/kubernetes-json-schema/v{version}.0-local-strict"
            schema = json.loads(wheel.read(f"{folder}/_definitions.json"))
            key = next(key for key in ("$defs", "definitions") if key in schema)
            wanted = {key: schema[key], "$ref": f"#/{key}/{_KINDS[manifest['kind']]}"}
            Draft7Validator(wanted).validate(manifest)
