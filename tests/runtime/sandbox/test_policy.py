import socket
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tui.runtime import ledger
from tui.runtime.sandbox.policy import Policy, split_host


@pytest.mark.parametrize(
    ("entry", "host", "port", "allowed"),
    [
        ("example.com", "example.com", 8443, True),
        (" Example.COM. ", "EXAMPLE.com", 443, True),
        ("bücher.example", "xn--bcher-kva.example", 443, True),
        ("example.com:443", "example.com", 80, False),
        ("example.com", "sub.example.com", 443, False),
        ("example.com", "example.com.other.example", 443, False),
        ("example.com", "example.com@other.example", 443, False),
        ("localhost:5432", "::1", 5432, True),
        ("localhost:5432", "127.0.0.1", 5433, False),
        ("[2001:db8:0::1]:80", "2001:DB8::1", 80, True),
    ],
)
def test_hosts_match_exactly(entry, host, port, allowed):
    assert Policy(network_hosts=(entry,)).allows_host(host, port) is allowed


@pytest.mark.parametrize(
    "entry", ["", "*.a.example", "https://a.example", "a.example/x", "a:0", "a:65536", "a b", "::1"]
)
def test_what_is_no_host_is_refused_by_name(entry):
    with pytest.raises(ValueError, match=r"not a host|wildcard"):
        split_host(entry)


@given(st.text("aB1.:[]-é \n", max_size=12) | st.ip_addresses().map(lambda ip: f"[{ip}]:1"))
def test_a_host_that_is_read_reads_the_same_again(entry):
    host, port = "localhost", None
    with suppress(ValueError):
        host, port = split_host(entry)
    assert split_host(ledger.address(host, port or 1)) == (host, port or 1)


def test_loopback_ports_and_sockets_count_as_local_services(home, monkeypatch):
    monkeypatch.chdir(home)
    with socket.create_server("s", family=socket.AF_UNIX):
        assert Policy(paths=(home / "s",)).reaches_local_service
    assert Policy(network_hosts=("127.0.0.1:80",)).reaches_local_service
    assert not Policy((home,), (), ("example.com",)).reaches_local_service
