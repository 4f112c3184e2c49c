"""What can be known of the image and the manifests with no Docker, cluster or GPU."""

import json
import os
import re
import shutil
import subprocess
import sys
from urllib.request import urlopen

import kubernetes_validate
import pytest
import yaml

from delayed_fusion_cli.triton.installation import MODELS_ENVIRONMENT
from delayed_fusion_client import Client
from tests.gateway.helpers import sdk
from tests.helpers import CLIPS, FILES, ROOT, SMALL_ASR, TEXTS, errors, needs
from tests.serving.helpers import ANY_PORTS

DOCKERFILE = (ROOT / "Dockerfile").read_text()
COMPOSE = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())
MANIFESTS = {
    (path.stem, document["kind"]): document
    for path in (ROOT / "deploy/kubernetes").glob("*.yaml")
    for document in yaml.safe_load_all(path.read_text())
}


@pytest.mark.parametrize("kind", sorted(MANIFESTS))
def test_the_manifests_are_valid(kind):
    kubernetes_validate.validate(MANIFESTS[kind], "1.33", strict=True)


def test_the_compose_file_is_valid_and_publishes_only_on_loopback():
    lint = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec"]
    subprocess.run([*lint, ROOT / "deploy/compose.yaml"], check=True)
    ports = [port for service in COMPOSE["services"].values() for port in service.get("ports", [])]
    assert ports == [f"${{DELAYED_FUSION_PUBLISH:-127.0.0.1}}:{n}:{n}" for n in (8001, 8080)]


def test_each_replica_has_a_gpu_of_its_own():
    replicas = [COMPOSE["services"][name]["deploy"] for name in ("replica-1", "replica-2")]
    devices = [replica["resources"]["reservations"]["devices"][0] for replica in replicas]
    assert [device["device_ids"] for device in devices] == [["0"], ["1"]]


@pytest.mark.parametrize(("file", "service"), [("server", "replica-1"), ("gateway", "gateway")])
def test_draining_has_time_to_finish(file, service):
    pod = MANIFESTS[file, "Deployment"]["spec"]["template"]["spec"]
    replica = COMPOSE["services"][service]
    for arguments, grace in (
        (pod["containers"][0]["args"], pod["terminationGracePeriodSeconds"]),
        (replica["command"], int(replica["stop_grace_period"].rstrip("s"))),
    ):
        assert int(arguments[arguments.index("--drain-seconds") + 1]) + 10 <= grace


def test_the_scaling_rule_uses_metrics_that_the_server_has(server):
    rules = yaml.safe_load((ROOT / "deploy/prometheus-adapter.yaml").read_text())["rules"]["custom"]
    scaled = MANIFESTS["scaling", "HorizontalPodAutoscaler"]["spec"]["metrics"]
    assert [m["pods"]["metric"]["name"] for m in scaled] == [rule["name"]["as"] for rule in rules]
    queries = " ".join(rule["metricsQuery"] + rule["seriesQuery"] for rule in rules)
    assert set() < set(re.findall(r"delayed_fusion_(\w+)", queries)) <= set(server.metrics())
    with urlopen(f"http://{server.metrics_url}/metrics") as page:
        assert b'nv_inference_queue_duration_us{model="frontend"' in page.read()


@needs(False, "minutes and a package index, so it runs only with CI=1")
@pytest.mark.usefixtures("repository")
def test_the_images_install_step_and_entry_point_run_in_a_clean_environment(tmp_path):
    """The wheel's Triton stands in for the image's, and the CPU for its GPU."""
    skipped = shutil.ignore_patterns(*(ROOT / ".dockerignore").read_text().split(), ".*")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=skipped)
    subprocess.run(
        [MODELS_ENVIRONMENT / "bin/python3", "-m", "venv", tmp_path / "venv"], check=True
    )
    path = f"{tmp_path}/venv/bin:/usr/bin:/bin"
    environment = {**os.environ, "PATH": path, "PYTHONPATH": "", "PIP_NO_COMPILE": "0"}
    clean = {"cwd": tmp_path, "env": {**environment, "TENSORRT_LIBRARY": "libnvinfer.so.11.4.0"}}
    script = re.search(r"^RUN /opt/delayed-fusion/(\S+)", DOCKERFILE, re.MULTILINE)[1]
    subprocess.run([source / script], check=True, **clean)
    triton = ["python3", "-m", "pip", "install", "--no-deps", "nvidia-pytriton==0.7.0"]
    subprocess.run(triton, check=True, **clean)

    entry, health = (
        json.loads(re.search(f"{key} (\\[.*)", DOCKERFILE)[1]) for key in ("ENTRYPOINT", "CMD")
    )
    assert entry[0] == "/opt/nvidia/nvidia_entrypoint.sh"  # Which only the image has.
    here = ["--device", "cpu", "--backend", "onnxruntime", "--asr", SMALL_ASR, *ANY_PORTS]
    here += ["--api-port", "0"]
    with subprocess.Popen([*entry[1:], *here], stdout=subprocess.PIPE, text=True, **clean) as serve:
        try:
            url, port, api = re.match(
                r"Ready: gRPC on (\S+),.*:(\d+), the page and the API on (\S+)",
                serve.stdout.readline(),
            ).groups()
            subprocess.run([part.replace("8002", port) for part in health], check=True, **clean)
            with Client(url) as client:
                assert errors(TEXTS[1], client.transcribe(CLIPS[1]).text) <= 1
            with urlopen(api) as page, sdk(api) as openai:
                assert b"Start speaking" in page.read()
                create = openai.audio.transcriptions.create
                assert errors(TEXTS[1], create(model="any", file=FILES[1]).text) <= 1
        finally:
            serve.terminate()
    assert serve.returncode == 0
    shutil.rmtree(tmp_path / "venv")
