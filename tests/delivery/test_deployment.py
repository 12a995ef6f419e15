"""The deployment files, checked by their own tools without an engine or a cluster."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.delivery
TOOLS = Path(sys.executable).parent


def output(*command):
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_dockerfile_passes_hadolint():
    assert output(TOOLS / "hadolint", "Dockerfile") == ""


def test_compose_publishes_only_on_loopback_from_read_only_containers():
    services = json.loads(output("docker-compose", "--profile", "*", "config", "--format", "json"))["services"]

    assert output("docker-compose", "config", "--services").split() == ["coverset"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert [name for name, service in services.items() if not service.get("read_only")] == ["database"]


@pytest.mark.parametrize("overlay", ["base", "gpu"])
def test_the_kubernetes_manifests_fit_their_schemas(tmp_path, overlay):
    (tmp_path / "all.yaml").write_text(output("kubectl", "kustomize", f"deploy/kubernetes/{overlay}"))

    assert output(TOOLS / "kubernetes-validate", "--strict", tmp_path / "all.yaml").count("passed for resource") == 4


def test_the_proxy_configuration_is_valid():
    output("nginx", "-t", "-e", "stderr", "-c", ROOT / "deploy" / "nginx.conf")
