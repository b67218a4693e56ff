import gzip
import json
import os
import re
import shlex
import subprocess
import sys
from functools import cache
from importlib import metadata
from pathlib import Path

import jsonschema
import pytest
import yaml

from rllib_ntk.experiment.loading import load_experiment, read_yaml

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
SCHEMAS = Path(os.environ.get("KUBERAY_CRDS", ROOT.parent / "shared" / "kuberay"))
RAY_VERSION = re.search(r"ARG RAY_VERSION=(\S+)", (DEPLOY / "Dockerfile").read_text())[1]
KINDS = ["raycluster", "rayjob"]


def manifest(kind):
    return read_yaml(DEPLOY / "kuberay" / f"{kind}.yaml")


def cluster_of(kind):
    spec = manifest(kind)["spec"]
    return spec.get("rayClusterSpec", spec)


def closed(schema):
    """Kubernetes' schemas accept any misspelt key; this one accepts none."""
    if "properties" in schema:
        inner = {key: closed(value) for key, value in schema["properties"].items()}
        return schema | {"properties": inner, "additionalProperties": False}
    return schema | {"items": closed(schema["items"])} if "items" in schema else schema


@cache
def validator(kind):
    path = SCHEMAS / f"ray.io_{kind}s.yaml.gz"
    if not path.is_file():
        pytest.skip(f"KubeRay's gzipped CRDs are not in {SCHEMAS}")
    crd = yaml.load(gzip.decompress(path.read_bytes()), getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"]
    (version,) = (version for version in crd["versions"] if version["name"] == "v1")
    schema = closed(version["schema"]["openAPIV3Schema"])
    schema["properties"] |= {"apiVersion": {"const": "ray.io/v1"}, "kind": {"const": crd["names"]["kind"]}}
    return jsonschema.Draft7Validator(schema)


@pytest.mark.parametrize("kind", KINDS)
def test_a_manifest_fits_kuberays_schema_and_a_misspelt_one_does_not(kind):
    validator(kind).validate(manifest(kind))
    misspelt = json.loads(json.dumps(manifest(kind)).replace('"mountPath"', '"readonly": true, "mountPath"'))
    with pytest.raises(jsonschema.ValidationError, match="readonly"):
        validator(kind).validate(misspelt)


@pytest.mark.parametrize("kind", KINDS)
def test_a_cluster_has_a_token_one_volume_and_gpu_images_where_it_has_gpus(kind):
    cluster, claim = cluster_of(kind), manifest("storage")
    assert cluster["authOptions"] == {"mode": "token"}
    assert cluster["rayVersion"] == RAY_VERSION
    assert claim["spec"]["accessModes"] == ["ReadWriteMany"]
    for group in cluster["headGroupSpec"], *cluster["workerGroupSpecs"]:
        pod = group["template"]["spec"]
        (container,), (volume,) = pod["containers"], pod["volumes"]
        assert volume["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
        assert container["volumeMounts"] == [{"name": volume["name"], "mountPath": "/mnt/runs"}]
        has_gpu = "nvidia.com/gpu" in container["resources"]["limits"]
        assert has_gpu == container["image"].endswith("-gpu") == ("tolerations" in pod)


def test_the_job_fits_on_its_cluster():
    words = shlex.split(manifest("rayjob")["spec"]["entrypoint"])
    overrides = [words[i + 1] for i, word in enumerate(words) if word == "--set"]
    wanted = load_experiment(words[2], overrides).resources

    def total(resource):
        return sum(
            group["replicas"] * int(container["resources"]["limits"].get(resource, 0))
            for group in cluster_of("rayjob")["workerGroupSpecs"]
            for container in group["template"]["spec"]["containers"]
        )

    assert 0 < wanted.learners * wanted.gpus_per_learner <= total("nvidia.com/gpu")
    assert wanted.env_runners + wanted.learners <= total("cpu")


def test_the_image_has_the_minor_version_of_ray_that_is_tested():
    assert RAY_VERSION.split(".")[:2] == metadata.version("ray").split(".")[:2]


def test_the_launcher_file_fits_rays_schema_and_overrides_its_unsafe_defaults():
    schema = metadata.distribution("ray").locate_file("ray/autoscaler/ray-schema.json")
    launcher = read_yaml(DEPLOY / "cluster.yaml")
    jsonschema.validate(launcher, json.loads(schema.read_bytes()))
    assert launcher["auth_mode"] == "token"
    assert launcher["setup_commands"] == []
    assert "--dashboard-host=127.0.0.1" in launcher["head_start_ray_commands"][-1]


@pytest.mark.skipif(sys.platform != "linux", reason="Slurm runs on Linux")
def test_the_slurm_job_fails_when_ray_does_not_start_and_leaves_no_token(tmp_path):
    srun = tmp_path / "srun"
    srun.write_text('#!/bin/sh\necho "$RAY_AUTH_MODE" "$(stat -c "%a %s" "$RAY_AUTH_TOKEN_PATH")"\nexit 1\n')
    srun.chmod(0o755)
    job = {
        "PATH": os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.defpath]),
        "SLURM_JOB_ID": "7",
        "SLURM_JOB_NUM_NODES": "2",
        "SLURM_CPUS_PER_TASK": "1",
        "SLURMD_NODENAME": "127.0.0.1",
    }
    result = subprocess.run(
        [DEPLOY / "slurm.sh", "train", "cartpole"], cwd=tmp_path, env=job, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert "ray start failed" in result.stderr
    assert result.stdout == "token 600 65\n"
    assert list(tmp_path.iterdir()) == [srun]
