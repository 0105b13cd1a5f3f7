import re
import socket
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tui.runtime.protocol.policy import Policy, canonical_host, split_host
from tui.runtime.util import network_log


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
    assert split_host(network_log.address(host, port or 1)) == (host, port or 1)


labels = st.text("abz09-_", min_size=1, max_size=4).filter(lambda label: label[0] != "-")
names = st.lists(labels, min_size=1, max_size=3).map(".".join).map("h".__add__)
ports = st.integers(1, 65535)


@given(names, st.none() | ports, names, ports, st.data())
def test_a_grant_covers_each_spelling_of_its_host_and_no_other(name, only, other, port, data):
    policy = Policy(network_hosts=(f"{name}:{only}" if only else name,))
    spelt = data.draw(st.sampled_from([name, name.upper(), f"{name}."]))
    assert policy.allows_host(spelt, only or port)
    assert policy.allows_host(spelt, port) is (only in (None, port))
    joint = data.draw(st.sampled_from([*".@/:#?\\% \0\n。", ""]))
    for near in (other + joint + name, name + joint + other, f"{name}..", f" {name}"):
        assert not policy.allows_host(near, only or port)


@given(st.ip_addresses(), st.ip_addresses())
def test_an_address_matches_itself_however_it_is_written(address, other):
    def plain(ip):
        return {"::1": "127.0.0.1"}.get(text := str(getattr(ip, "ipv4_mapped", None) or ip), text)

    policy = Policy(network_hosts=(network_log.address(str(address), 1),))
    assert policy.allows_host(address.exploded.upper(), 1)
    assert policy.allows_host(f"::ffff:{address}" if address.version == 4 else str(address), 1)
    assert policy.allows_host(str(other), 1) is (plain(other) == plain(address))


@given(st.text())
def test_any_text_is_refused_or_becomes_a_host_that_is_safe_in_a_request(text):
    host = "localhost"
    with suppress(ValueError):
        host = canonical_host(text)
    assert re.fullmatch(r"[a-z0-9_.:-]{1,253}", host)
    assert canonical_host(host) == host


def test_loopback_ports_and_sockets_count_as_local_services(home, monkeypatch):
    monkeypatch.chdir(home)
    with socket.create_server("s", family=socket.AF_UNIX):
        assert Policy(paths=(home / "s",)).reaches_local_service
    for entry in ("127.0.0.1:80", "127.0.0.2", "0.0.0.0:80", "[::]:80"):
        assert Policy(network_hosts=(entry,)).reaches_local_service
    assert not Policy((home,), (), ("example.com",)).reaches_local_service
