"""A stand-in for Docker and Podman, built on bubblewrap. Run as a script, it is their command.

As with the real ones, a container is a child of the daemon and outlives a command that is killed. The image
is this machine's /usr, with Python, pytest and mcp-shell-server in /sbin. It has no /etc/passwd.
"""

import csv
import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress

STOPPED = "Cannot connect to the Docker daemon at unix:///var/run/docker.sock. Is the docker daemon running?"
FORBIDDEN = (
    "permission denied while trying to connect to the Docker daemon socket at unix:///var/run/docker.sock: "
    "dial unix /var/run/docker.sock: connect: permission denied"
)
IMAGE_VARIABLES = {"PATH": "/sbin:/usr/bin:/bin", "JAVA_HOME": "/opt/java"}
WARNING = "WARNING: docker: the engine has a remark"

# The container's first process. It starts the command, and runs those of `exec` that come over a socket.
INIT = """
import json, os, socket, subprocess, sys, threading
requests = socket.socket(fileno=int(sys.argv[1])).makefile("rw")
def serve():
    for line in requests:
        output = subprocess.check_output(json.loads(line), stdin=subprocess.DEVNULL, text=True)
        print(json.dumps(output), file=requests, flush=True)
threading.Thread(target=serve, daemon=True).start()
try:
    status = subprocess.call(sys.argv[2:])
except OSError as error:
    print(f"exec {sys.argv[2]} failed: {error}", file=sys.stderr, flush=True)
    status = 127
os._exit(status % 256)
"""


class Failure(Exception):
    pass


class StandIn:
    """`name` is `docker` or `podman`. Podman's process ids are not this machine's."""

    def __init__(self, folder, name, image, bwrap, tools):
        self.name = name
        self.image = image
        self.images = {image: "sha256:first"}
        self.info = {"host": {"security": {"rootless": os.getuid() != 0}}} if name == "podman" else {}
        self.refusal = None
        """What every command fails with."""
        self.requests = []
        """Each command's arguments and environment."""
        self.containers = {}
        self.bin = folder / "bin"
        self._bwrap = bwrap
        self._tools = tools
        self._programs = folder / "programs"
        self._lock = threading.Lock()
        self._programs.mkdir(parents=True)
        for program in ("pytest", "mcp-shell-server"):
            (self._programs / program).symlink_to(tools / program)
        (self._programs / "python3").symlink_to((tools / "python").resolve())
        address = f"specproxy-tests-{os.urandom(8).hex()}"
        self.bin.mkdir()
        python = os.path.realpath(sys.executable)
        (self.bin / name).write_text(f'#!/bin/sh\nexec "{python}" -IS "{__file__}" {address} "$@"\n')
        (self.bin / name).chmod(0o755)
        self._listener = socket.create_server(f"\0{address}", family=socket.AF_UNIX)
        threading.Thread(target=self._listen, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for child, _ in list(self.containers.values()):
            child.kill()

    def running(self):
        return list(self.containers)

    def runs(self):
        """The options of each `run`."""
        return [argv[1 : argv.index("--")] for argv, _ in self.requests if argv[0] == "run"]

    def _listen(self):
        with suppress(OSError):
            while True:
                peer, _ = self._listener.accept()
                threading.Thread(target=self._answer, args=[peer], daemon=True).start()

    def _answer(self, peer):
        with peer, peer.makefile("rb") as lines, suppress(OSError, json.JSONDecodeError):
            streams = socket.recv_fds(peer, 1, 3)[1]
            try:
                argv, env = json.loads(lines.readline())
                self.requests.append((argv, env))
                status = self._carry_out(argv, env, streams)
            finally:
                for stream in streams:
                    os.close(stream)
            peer.send(bytes([status]))

    def _carry_out(self, argv, env, streams):
        try:
            if self.refusal:
                raise Failure(self.refusal)
            if argv[0] == "run":
                return self._run(argv[1:], env, streams)
            os.write(streams[1], self._output_of(argv).encode())
            return 0
        except Failure as failure:
            os.write(streams[2], f"{failure}\n".encode())
            return 125 if argv[0] == "run" else 1

    def _output_of(self, argv):
        match argv:
            case ["image", "inspect", "--", image] if image in self.images:
                variables = [f"{name}={value}" for name, value in IMAGE_VARIABLES.items()]
                return json.dumps([{"Id": self.images[image], "Config": {"Env": variables}}])
            case ["image", "inspect", "--", image]:
                raise Failure(f"Error response from daemon: No such image: {image}:latest")
            case ["info", "--format={{json .}}"]:
                return json.dumps(self.info)
            case ["top", name, "-eo", "pid,args"] if self.name == "docker":
                return self._top(name, 0)
            case ["top", name, "pid", "args"] if self.name == "podman":
                return self._top(name, 10**7)
            case ["exec", name, *command]:
                _, requests = self._container(name)
                with self._lock:
                    print(json.dumps(command), file=requests, flush=True)
                    return json.loads(requests.readline())
            case ["rm", "--force", name]:
                child, _ = self._container(name)
                child.kill()
                child.wait()
                return name
            case ["update", "--cpu-shares=1024", name]:
                return name
        raise Failure(f"the stand-in does not know {argv}")

    def _container(self, name):
        if not (found := self.containers.get(name)):
            raise Failure(f"Error response from daemon: No such container: {name}")
        return found

    def _top(self, name, offset):
        import psutil

        rows = ["PID   COMMAND"]
        with suppress(psutil.Error):
            for process in psutil.Process(self._container(name)[0].pid).children(recursive=True):
                with suppress(psutil.Error):
                    line = " ".join(" ".join(process.cmdline()).split()) or "[gone] <defunct>"
                    rows.append(f"{process.pid + offset}   {line}")
        return "\n".join(rows) + "\n"

    def _run(self, words, env, streams):
        end = words.index("--")
        options = [word.partition("=")[::2] for word in words[:end]]
        image, *command = words[end + 1 :]
        given = dict(options)
        inside = dict(IMAGE_VARIABLES, IMAGE_ID=self.images.get(image, image))
        for name, has_value, value in (value.partition("=") for key, value in options if key == "--env"):
            inside[name] = value if has_value else env[name]
        line = [self._bwrap, "--die-with-parent", "--unshare-pid", "--proc", "/proc", "--dev", "/dev"]
        line += ["--unshare-net"] if given["--network"] == "none" else []
        line += ["--ro-bind", self._programs, "/sbin"]
        line += _mount_options([value for key, value in options if key == "--mount"])
        python = (self._tools / "python").resolve()
        for folder in ("/usr", "/bin", "/lib", "/lib64", self._tools.parent, python.parents[1]):
            line += ["--ro-bind-try", folder, folder]
        line += ["--remount-ro", "/", "--chdir", given["--workdir"]]
        os.write(streams[2], f"{WARNING}\n".encode())
        ours, theirs = socket.socketpair()
        with ours, ours.makefile("rw") as requests:
            with theirs:
                child = subprocess.Popen(
                    [*line, python, "-IS", "-c", INIT, str(theirs.fileno()), *command],
                    env=inside,
                    stdin=streams[0],
                    stdout=streams[1],
                    stderr=streams[2],
                    pass_fds=[theirs.fileno()],
                )
            self.containers[given["--name"]] = child, requests
            status = child.wait()
            del self.containers[given["--name"]]
        return 137 if status < 0 else status


def _mount_options(rows):
    """Refuses a mount point that is missing in another mount, which Docker would make as root."""
    mounts = [dict(cell.partition("=")[::2] for cell in cells) for cells in csv.reader(rows)]
    sources = {}
    options = []
    for mount in sorted(mounts, key=lambda mount: mount["target"]):
        source, target = mount["source"], mount["target"]
        outer = max((folder for folder in sources if f"{target}/".startswith(f"{folder}/")), default=None)
        if target in sources:
            raise Failure(f"Duplicate mount point: {target}")
        if not os.path.exists(source):
            raise Failure(f"bind source path does not exist: {source}")
        if outer and not os.path.exists(sources[outer] + target.removeprefix(outer)):
            raise Failure(f"the mount point {target} would be made as root")
        sources[target] = source
        options += ["--ro-bind" if "readonly" in mount else "--bind", source, target]
    return options


if __name__ == "__main__":
    # A closed stream cannot be sent, and the socket would take its number.
    while os.open(os.devnull, os.O_RDWR) < 2:
        pass
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.connect(f"\0{sys.argv[1]}")
        socket.send_fds(daemon, [b"\n"], [0, 1, 2])
        daemon.sendall(json.dumps([sys.argv[2:], dict(os.environ)]).encode() + b"\n")
        sys.exit((daemon.recv(1) or [125])[0])
