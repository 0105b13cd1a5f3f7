import os
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tui.runtime.permissions.mcp_arguments import check_arguments
from tui.runtime.protocol.effects import CallsServer
from tui.runtime.protocol.policy import Policy
from tui.runtime.protocol.tool import Refusal


@pytest.fixture
def refusal(home):
    """Checks arguments, in which $H is home. Returns the refusal, if there is one."""
    for name in ("granted", "granted-sibling", "other", "writable"):
        (home / name).mkdir()
    (home / "granted/out").symlink_to(home / "other")
    (home / "granted/deep/er").mkdir(parents=True)
    (home / "granted/in").symlink_to(home / "granted/deep/er")
    (home / "other/two words").touch()
    hosts = ("granted.example", "db.example:5432", "[::1]:8000")
    policy = Policy(
        (home / "granted", home / "star*", home / "granted/a/.env"), (home / "writable",), hosts
    )

    def filled(value):
        if isinstance(value, dict):
            return {filled(key): filled(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(filled, value))
        return value.replace("$H", str(home)) if isinstance(value, str) else value

    def check(arguments, schema=None):
        try:
            check_arguments(
                CallsServer("s", "t", filled(arguments), schema or {}, policy, False, True), "main"
            )
        except Refusal as refused:
            return refused
        return None

    return check


@pytest.mark.parametrize("name", ["path", "filePath", "repo_path", "source", "whatever"])
@pytest.mark.parametrize(
    "path",
    [
        "$H/other",
        "~/other",
        " $H/other",
        "$H/other/two words",
        "$H/granted/../other",
        "$H/granted/in/../../other",
        "$H/granted/out/x",
        "$H/granted-sibling/",
        "$H/starry",
        "$H/granted/.env",
        "granted/../other",
        "../other",
        "file://$H/other",
        "FILE://localhost$H/other",
        "file://$H/granted/%2e%2e/other",
        "$H/granted/\0",
    ],
)
def test_a_path_outside_the_grant_is_refused(refusal, name, path):
    assert refusal({name: path})


@pytest.mark.parametrize("name", ["url", "baseURL", "links", "whatever"])
@pytest.mark.parametrize(
    "url",
    [
        "https://granted.example.other.example/",
        "https://granted.example@other.example/",
        "https://other.example\\@granted.example/",
        "https://other.example#@granted.example/",
        "https://sub.granted.example",
        "HTTPS://other.example",
        "https:other.example",
        "postgres://db.example:5433/x",
        "http://[::1]:8001",
        "http://[broken",
    ],
)
def test_a_url_outside_the_grant_is_refused(refusal, name, url):
    assert refusal({name: url})


@pytest.mark.parametrize(
    "arguments",
    [
        {"paths": ["$H/granted/a", "$H/other"]},
        {"edits": [{"inner": {"target": ["$H/other"]}}]},
        {"body": {"path": "/nowhere/x"}},
        {"files": {"$H/other/x": "content"}},
        {"path": "out/x"},
        {"path": "data:/../../other"},
        {"path": "memory://notes/../../../other"},
        {"file": "https://granted.example/../../../other"},
        {"url": "other.example/page"},
        {"url": "//other.example"},
        {"url": "ht\ttps://other.example"},
        {"url": "git@other.example:repo"},
        {"host": "other.example"},
        {"hostname": "intranet"},
        {"include_domains": ["other.example"]},
        {"host": "db.example", "port": 22},
    ],
)
def test_it_is_refused_at_any_depth_and_in_any_form(refusal, arguments):
    assert refusal(arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        {"path": "$H/granted"},
        {"path": "~/granted/not/there/yet"},
        {"path": "$H/granted/in/x"},
        {"path": "$H/granted/a/.env"},
        {"path": "$H/star*/x", "destination": "$H/writable/x"},
        {"uri": "file://$H/granted/a%20b"},
        {"files": ["src/main.py"], "path": ""},
        {"url": "https://GRANTED.example.:8443/a?next=https://other.example"},
        {"url": "granted.example/page"},
        {"url": "http://localhost:8000"},
        {"host": "db.example"},
        {"domain": "machine learning", "domains": ["light", "granted.example"]},
        {"host": "::1", "port": "8000"},
        {"uri": "memory://notes/1", "image_url": "data:image/png;base64,AAAA"},
        {
            "endpoint": "/api/users",
            "command": "/help",
            "range": "main..topic",
            "zone": "Asia/Tokyo",
        },
        {"content": "/etc/passwd", "query": "https://other.example", "file_text": "../x"},
        {"remark": "See /etc/passwd and https://other.example"},
        {"remark": "/etc/passwd is a file", "source": "// a comment\nmain()"},
        {"remark": "https://other.example is down", "count": 3, "nothing": None},
    ],
)
def test_what_is_granted_or_only_mentioned_passes(refusal, arguments):
    assert refusal(arguments) is None


def test_a_schema_can_add_a_check_and_not_lift_one(refusal):
    link = {"anyOf": [{"type": "null"}, {"format": "uri"}, {"$ref": "#/$defs/link"}]}
    schema = {"properties": {"to": {"items": {"$ref": "#/$defs/link"}}}, "$defs": {"link": link}}
    assert refusal({"to": ["other.example"]}) is None
    assert refusal({"to": ["other.example"]}, schema)
    assert refusal({"path": "/nowhere"}, {"properties": {"path": {"format": "uri"}}})


def test_a_refusal_has_the_lines_that_would_grant_it(refusal):
    refused = refusal(
        {"path": "$H/granted/out/x", "urls": ["https://a.example", "http://b.example:81"]}
    )
    assert list(map(str, refused.grants)) == [
        '[[grant]] s: paths = ["~/other/x"]',
        '[[grant]] s: network_hosts = ["a.example"]',
        '[[grant]] s: network_hosts = ["b.example:81"]',
    ]


def test_a_path_that_passes_leads_into_the_grant(refusal, home):
    @given(st.lists(st.sampled_from(["..", ".", "", "granted", "other", "out", "in", "deep"])))
    def holds(parts):
        path = "/".join([str(home), "granted", *parts])
        if refusal({"path": path}) is None:
            for reading in (path, os.path.normpath(path)):
                assert Path(reading).resolve().is_relative_to(home / "granted")

    holds()


def test_any_text_is_refused_or_passed_and_never_an_error(refusal):
    pieces = st.sampled_from(
        ["file:", "http://", "x://", "%00", "%ff", "9" * 9, "a" * 70, "\ud800", *"/~[]@:%\\.\0"]
    )

    @given(st.sampled_from(["path", "url", "host", "x"]), st.lists(pieces | st.text(max_size=3)))
    def holds(name, parts):
        refused = refusal({name: "".join(parts)})
        assert refused is None or "is granted" in str(refused)

    holds()


def test_a_path_that_passes_stays_inside_when_joined_to_a_granted_folder(refusal, home):
    starts = st.sampled_from(["", " ", "data:", "x:/", "https://granted.example", "file:", "in"])

    @given(starts, st.lists(st.sampled_from(["..", "..", ".", "", "x", "other"]), max_size=8))
    def holds(start, parts):
        path = "/".join([start, *parts])
        if refusal({"path": path}) is None:
            assert Path(os.path.normpath(home / "granted" / path)).is_relative_to(home / "granted")

    holds()


def test_a_url_that_passes_takes_an_http_client_to_a_granted_host(refusal):
    names = ["granted.example", "other.example", "db.example", ":5432", "%2e", "\u3002", "[::1]"]

    @given(st.lists(st.sampled_from([*names, *"@:/\\#?.; \t"]), max_size=6))
    def holds(parts):
        text = "https://" + "".join(parts)
        if refusal({"url": text}) is None:
            with suppress(httpx2.InvalidURL):
                url = httpx2.URL(text.strip())
                host = url.host.removesuffix(".")
                assert host == "granted.example" or (host, url.port) == ("db.example", 5432)

    holds()


def test_a_path_outside_is_found_under_any_nesting(refusal):
    @given(st.lists(st.none() | st.text(max_size=8), max_size=10))
    def holds(keys):
        value = {"path": ["$H/other"]}
        for key in keys:
            value = [0, value] if key is None else {key: value}
        assert refusal({"outer": value})

    holds()


@pytest.mark.parametrize("pointer", ["#/$defs/a~1b c/0", "#/%24defs/a~1b%20c/0"])
def test_a_format_behind_an_escaped_reference_is_checked(refusal, pointer):
    schema = {"properties": {"to": {"$ref": pointer}}, "$defs": {"a/b c": [{"format": "hostname"}]}}
    assert not refusal({"to": "other.example"})
    assert refusal({"to": "other.example"}, schema)
