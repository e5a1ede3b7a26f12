"""Web servers on loopback."""

import os
import socket
import subprocess
import threading
from contextlib import contextmanager

import uvicorn

from tests.support.programs import program

# server-everything takes a port from the environment, and would listen on every interface.
ON_LOOPBACK = """data:text/javascript,import net from 'node:net';
const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (port) {
  return listen.call(this, +port, '127.0.0.1', () => console.log('port', this.address().port));
};"""


def free_port(host="127.0.0.1"):
    with socket.create_server((host, 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def hosted(app, port=0, *, host="127.0.0.1", certificate=None, http="auto"):
    """Yield the origin of an ASGI app that runs in a thread. With a `certificate` it speaks TLS."""
    with socket.create_server((host, port)) as listener:
        config = uvicorn.Config(
            app,
            http=http,
            log_config=None,
            timeout_graceful_shutdown=0,
            ws="none",
            loop="asyncio",
            ssl_certfile=certificate,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"{'https' if certificate else 'http'}://{host}:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def everything(transport, port=0):
    """Yield the URL of the real server-everything, over `streamableHttp` or `sse`."""
    command = [program("node"), "--import", ON_LOOPBACK, program("mcp-server-everything"), transport]
    environment = os.environ | {"PORT": str(port)}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        port = next(line.split()[1] for line in process.stdout if line.startswith("port "))
        reader = threading.Thread(target=process.stdout.read)
        reader.start()
        try:
            yield f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"
        finally:
            process.kill()
            reader.join()
