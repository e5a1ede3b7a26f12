"""A private certificate and a forward proxy, both on loopback."""

import datetime
import ipaddress
import os
import select
import socket
import socketserver
import ssl
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from mcp_specproxy.wire.http import network

# Only 127.0.0.1, ::1 and localhost are exempt from proxies.
PROXIED_HOST = "127.0.0.2"


def set_network(monkeypatch, **variables):
    """Make these the only proxy and certificate settings, as a new process would find them."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("SSL_CERT_", "NODE_EXTRA_CA_")):
            monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    network._trusted.cache_clear()


def certificate(folder, name="private"):
    """A file with a self-signed certificate for loopback, and its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    hosts = [x509.IPAddress(ipaddress.ip_address(host)) for host in ("127.0.0.1", PROXIED_HOST)]
    day, pem = datetime.timedelta(days=1), serialization.Encoding.PEM
    signed = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path = folder / f"{name}.pem"
    path.write_bytes(signed.public_bytes(pem) + secret)
    return path


class Proxy(socketserver.ThreadingTCPServer):
    """Speaks SOCKS5 and HTTP, and leads to `PROXIED_HOST` alone. With a `certificate` it speaks TLS."""

    daemon_threads = True

    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), None)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.ports, self.passwords, self.sources = [], [], []
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, client, _):
        first = client.recv(65536)
        port, passed = self._socks(client, first) if first[0] == 5 else self._http(client, first)
        self.ports.append(port)
        with socket.create_connection((PROXIED_HOST, port)) as server, suppress(OSError):
            self.sources.append(server.getsockname())
            server.sendall(passed)
            while data := (ready := select.select([client, server], [], [])[0][0]).recv(65536):
                (server if ready is client else client).sendall(data)

    def _socks(self, client, greeting):
        method = greeting[2]
        client.sendall(bytes([5, method]))
        if method == 2:
            login = client.recv(1024)
            self.passwords.append(login[3 + login[1] :].decode())
            client.sendall(b"\x01\x00")
        port = int.from_bytes(client.recv(1024)[-2:])
        client.sendall(b"\x05\x00\x00\x01" + bytes(6))
        return port, b""

    def _http(self, client, head):
        method, target = head.decode().split()[:2]
        if method != "CONNECT":
            return urlsplit(target).port, head
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        return int(target.rpartition(":")[2]), b""
