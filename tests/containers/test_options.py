"""The options for each kind of engine, and what Docker's own client makes of them."""

import json
import os
import shutil
import socketserver
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler

import psutil
import pytest

from mcp_specproxy.config.sandbox import SandboxConfig
from mcp_specproxy.sandboxed.setup import confinement_for, workspace_for
from specproxy_sandbox.backends.interface import Command, Confinement
from specproxy_sandbox.containers.backend import Container
from specproxy_sandbox.containers.engine import ContainerEngine, EngineUnavailable
from specproxy_sandbox.containers.mounts import Mounts
from specproxy_sandbox.workspace import Workspace
from tests.containers.serving import IMAGE, on

AS_USER = ["--user=1000:100", "--group-add=27"]
AS_ROOT = ["--user=0:100", "--cap-add=DAC_OVERRIDE", "--cap-add=FOWNER", "--cap-add=CHOWN"]
LOW = "--cpu-shares=110"
NO_PROXY = "--http-proxy=false"


def podman(rootless, controllers):
    return {"host": {"security": {"rootless": rootless}, "cgroupControllers": controllers}}


@pytest.mark.integration
@on("docker")
@pytest.mark.parametrize(
    ("user", "info", "options"),
    [
        (1000, {"SecurityOptions": ["name=seccomp,profile=builtin"], "CPUShares": True}, [*AS_USER, LOW]),
        (0, {"CPUShares": True}, [*AS_ROOT, LOW]),
        (1000, {"SecurityOptions": ["name=rootless"], "CPUShares": False}, ["--user=0:0"]),
        (1000, {"SecurityOptions": ["name=userns"], "CPUShares": True}, ["--userns=host", *AS_USER, LOW]),
        (1000, podman(True, ["cpu", "memory"]), [NO_PROXY, "--userns=keep-id", LOW]),
        (1000, podman(True, ["memory", "pids"]), [NO_PROXY, "--userns=keep-id"]),
        (0, podman(False, None), [NO_PROXY, *AS_ROOT]),
    ],
)
def test_each_engine_gets_the_options_that_it_needs_and_takes(engine, monkeypatch, user, info, options):
    engine.info = info
    found = ContainerEngine("docker", IMAGE)
    with monkeypatch.context() as patch:
        patch.setattr(os, "getuid", lambda: user)
        patch.setattr(os, "getgid", lambda: 100)
        patch.setattr(os, "getgroups", lambda: [27])
        assert [*found.own_options(), *found.low_priority_options()] == options


def test_a_workspace_behind_a_symlink_is_at_both_paths_and_the_users_mounts_come_first(tmp_path):
    root = tmp_path.resolve()
    (root / "real/project").mkdir(parents=True)
    (root / "link").symlink_to("real")
    mounts = Mounts(Workspace(root / "link/project"), [], ["/var/tmp", f"{root}/link/project"], "/home/u")
    assert sorted(mounts.options("/fork", "/private")) == [
        f"--mount=type=bind,source=/fork{root}/real/project,target={root}/link/project",
        f"--mount=type=bind,source=/fork{root}/real/project,target={root}/real/project",
        "--mount=type=bind,source=/private/home/u,target=/home/u",
        "--mount=type=bind,source=/private/tmp,target=/tmp",
        "--mount=type=bind,source=/var/tmp,target=/var/tmp",
    ]


@pytest.mark.parametrize("backend", ["auto", "docker"])
def test_two_dots_after_a_symlink_lead_where_the_system_takes_them(tmp_path, backend):
    root = tmp_path.resolve()
    (root / "real/project").mkdir(parents=True)
    (root / "link").symlink_to("real/project")
    config = SandboxConfig(backend=backend, image=IMAGE, inputs=[f"{root}/link/../data"], writable=["../out"])
    assert workspace_for(config, f"{root}/link", root / "state").survey().inputs == [f"{root}/real/data"]
    assert confinement_for(config, f"{root}/link").writable == [f"{root}/real/out"]


class MockDaemon(BaseHTTPRequestHandler):
    """Describes one image, and keeps and refuses each request for a container."""

    def do_HEAD(self):
        self._reply(200)

    def do_GET(self):
        if self.path.endswith("/info"):
            self._reply(200, {"SecurityOptions": ["name=rootless"], "CPUShares": True})
        elif f"/images/{IMAGE}/" in self.path:
            self._reply(200, {"Id": "sha256:" + "a" * 64, "Config": {"Env": ["GOPATH=/go"]}})
        elif "/top" in self.path:
            self._reply(
                200, {"Titles": ["PID", "COMMAND"], "Processes": [[str(os.getpid()), self.server.line]]}
            )
        else:
            self._reply(404, {"message": "No such image: other:latest"})

    def do_POST(self):
        self.server.created = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._reply(500, {"message": "this is no engine"})

    def _reply(self, status, body=None):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Api-Version", "1.44")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() if body else b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def socket_path(monkeypatch):
    """Where Docker's own client looks for its daemon."""
    if not shutil.which("docker") or "Docker version" not in subprocess.getoutput("docker --version"):
        pytest.skip("Docker's client is not installed")
    with tempfile.TemporaryDirectory() as folder:
        for name in ("DOCKER_CONTEXT", "DOCKER_TLS_VERIFY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("DOCKER_CONFIG", folder)
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/socket")
        yield f"{folder}/socket"


@pytest.fixture
def daemon(socket_path):
    with socketserver.ThreadingUnixStreamServer(socket_path, MockDaemon) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_dockers_client_without_a_daemon_is_a_stopped_engine(socket_path):
    with pytest.raises(EngineUnavailable, match=r"^docker is not running"):
        ContainerEngine("docker", IMAGE)


def test_dockers_client_is_understood(daemon):
    with pytest.raises(EngineUnavailable, match=r"^docker does not have the image other"):
        ContainerEngine("docker", "other")
    daemon.line = " ".join(" ".join(psutil.Process().cmdline()).split())
    inside = ContainerEngine("docker", IMAGE).look_inside("any")
    assert (inside.processes, inside.folders) == ({os.getpid(): daemon.line}, {os.getcwd()})


def test_dockers_client_asks_for_the_container_that_was_meant(daemon, tmp_path, monkeypatch):
    monkeypatch.setenv("GOPATH", "/host/go")
    (workspace := tmp_path.resolve() / 'a,"b').mkdir()
    backend = Container("docker", Confinement(image=IMAGE))
    env = {"HOME": "/home/u", "USER": "u", "GOPATH": "/host/go", "TOKEN": "secret"}
    mounts = Mounts(Workspace(workspace), [], [], "/home/u")
    launch = backend.launch(Command(["make", "--rm"], "/", env), mounts, "/fork", "/private")
    done = subprocess.run(launch.command.argv, env=launch.command.env, capture_output=True)
    assert (done.returncode, done.stdout) == (125, b"")
    created, host = daemon.created, daemon.created["HostConfig"]
    assert (created["Image"], created["Cmd"][-2:]) == ("sha256:" + "a" * 64, ["make", "--rm"])
    assert (created["User"], created["WorkingDir"], created["StdinOnce"]) == ("0:0", str(workspace), True)
    assert sorted(created["Env"]) == ["HOME=/home/u", "LOGNAME=u", "SPECPROXY_VALUE_0=secret", "USER=u"]
    assert {"Type": "bind", "Source": f"/fork{workspace}", "Target": str(workspace)} in host["Mounts"]
    assert (host["NetworkMode"], host["ReadonlyRootfs"], host["CapDrop"]) == ("none", True, ["ALL"])
    assert (host["LogConfig"]["Type"], host["CpuShares"]) == ("none", 110)
    assert host["SecurityOpt"] == ["no-new-privileges", "label=disable"]
