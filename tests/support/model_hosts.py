"""Puts the scripted server behind the real services' addresses, with nothing leaving loopback.

A SOCKS 5 proxy takes each connection to the scripted server, whatever host it asks for. That
server has a certificate for those hosts, which the test's own SSL_CERT_FILE trusts.
"""

import select
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.model import ScriptedModel


def certificate(path, names):
    """Writes a self-signed certificate for these `x509` names, and its key, to one file."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    private = key.private_bytes(pem, form, serialization.NoEncryption())
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem) + private)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(path)
    return tls


class _Socks(socketserver.BaseRequestHandler):
    def handle(self):
        client = self.request
        client.recv(512)
        client.sendall(b"\5\0")
        client.recv(512)
        client.sendall(b"\5\0\0\1" + bytes(6))
        with socket.create_connection(("127.0.0.1", self.server.target)) as far, suppress(OSError):
            while True:
                for end in select.select([client, far], [], [])[0]:
                    if not (data := end.recv(65_536)):
                        return
                    (far if end is client else client).sendall(data)


@contextmanager
def standing_in_for(hosts, folder, monkeypatch):
    tls = certificate(folder / "hosts.pem", [x509.DNSName(host) for host in hosts])
    with (
        ScriptedModel(tls=tls) as server,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Socks) as proxy,
    ):
        server.prefixes = ("/",)
        proxy.target, proxy.daemon_threads = server.port, True
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        for name in ("all_proxy", "http_proxy", "https_proxy", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
            monkeypatch.delenv(name.upper(), raising=False)
        monkeypatch.setenv("all_proxy", f"socks5://127.0.0.1:{proxy.server_address[1]}")
        monkeypatch.setenv("SSL_CERT_FILE", str(folder / "hosts.pem"))
        try:
            yield server
        finally:
            proxy.shutdown()
