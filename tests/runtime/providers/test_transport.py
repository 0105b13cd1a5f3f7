from ipaddress import ip_address

import pytest
from cryptography import x509

from tests.support.model import ScriptedModel
from tests.support.model_client import complete
from tests.support.model_hosts import certificate
from tui.runtime.providers.base import ProviderError


async def test_https_is_verified_and_a_private_authority_can_be_named(home, provider, monkeypatch):
    tls = certificate(home / "server.pem", [x509.IPAddress(ip_address("127.0.0.1"))])
    with ScriptedModel(tls=tls) as secure:
        with pytest.raises(ProviderError, match="authority in SSL_CERT_FILE"):
            await complete(provider(base_url=secure.url))
        assert not secure.requests
        monkeypatch.setenv("SSL_CERT_FILE", str(home / "server.pem"))
        assert (await complete(provider(base_url=secure.url))).message.text == "Done."
