"""A proxy on loopback that ends TLS and passes the bytes on."""

import shutil
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from selectors import EVENT_READ, DefaultSelector

import pytest


@contextmanager
def tls_proxy(port, folder):
    """Gives the https address that leads to this port."""
    if not (openssl := shutil.which("openssl")):
        pytest.skip("openssl is not on PATH")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -keyout key -out cert"
    subprocess.run([openssl, *request.split()], cwd=folder, check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(folder / "cert", folder / "key")

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                suppress(OSError),
                context.wrap_socket(self.request, server_side=True) as outer,
                socket.create_connection(("127.0.0.1", port)) as inner,
                DefaultSelector() as selector,
            ):
                selector.register(outer, EVENT_READ, inner)
                selector.register(inner, EVENT_READ, outer)
                while data := (ready := selector.select()[0][0]).fileobj.recv(2**16):
                    ready.data.sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=[0.05]).start()
        try:
            yield f"https://127.0.0.1:{proxy.server_address[1]}"
        finally:
            proxy.shutdown()
