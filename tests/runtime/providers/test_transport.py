import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.model import ScriptedModel
from tests.support.model_client import complete
from tui.runtime.providers.base import ProviderError


@pytest.fixture
def certificate(home):
    """A file with a self-signed certificate for 127.0.0.1, and its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, path = serialization.Encoding.PEM, home / "server.pem"
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.write_bytes(signed.public_bytes(pem) + private)
    return path


async def test_https_is_verified_and_a_private_authority_can_be_named(
    certificate, provider, monkeypatch
):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    with ScriptedModel(tls=tls) as secure:
        with pytest.raises(ProviderError, match="authority in SSL_CERT_FILE"):
            await complete(provider(base_url=secure.url))
        assert not secure.requests
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert (await complete(provider(base_url=secure.url))).message.text == "Done."
