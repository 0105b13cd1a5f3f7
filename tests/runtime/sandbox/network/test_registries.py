"""A package registry is one question, whatever its hosts and address."""

import http.server
import ssl
import subprocess
import threading

import pytest

from tests.runtime.sandbox.support import need, write
from tests.support.shell import sandboxed
from tui.runtime.protocol import events
from tui.runtime.sandbox.network import registries
from tui.runtime.sandbox.sandbox import Sandbox

LINK = '<a href="{}/pip-1-py3-none-any.whl#sha256=0">'


class Registry(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.heard.append(f"{self.headers['Host'].partition(':')[0]}{self.path}")
        page = self.server.pages.get(self.path, "hello").format(self.server.files)
        self.send_response(302 if page.startswith("http") else 200)
        self.send_header("Location", page if page.startswith("http") else "/")
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        self.wfile.write(page.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def registry(request, project, monkeypatch):
    need("curl")
    scheme = getattr(request, "param", "http")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        if scheme == "https":
            need("openssl")
            make = "openssl req -x509 -newkey ed25519 -nodes -keyout ../key -out ca -subj /CN=test"
            names = "subjectAltName=DNS:index.example,DNS:files.example"
            subprocess.run([*make.split(), "-addext", names], cwd=project, check=True)
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(project / "ca", project.parent / "key")
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            for name in ("SSL_CERT_FILE", "CURL_CA_BUNDLE"):
                monkeypatch.setenv(name, str(project / "ca"))
        server.index, server.files, server.other = (
            f"{scheme}://{name}.example:{server.server_port}"
            for name in ("index", "files", "other")
        )
        server.pages, server.heard = {"/simple/pip/": LINK}, []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def start(koda, workspace, monkeypatch):
    """The names are at a private address, and known to /etc/hosts, as a company's mirror is."""
    monkeypatch.setattr(registries, "is_in_hosts_file", lambda host: host == "index.example")
    monkeypatch.setattr(registries, "read_settings", lambda file: "")

    async def to_loopback(host, port):
        return ["127.0.0.1"]

    async def one(config=""):
        sandbox = Sandbox(workspace, resolver=to_loopback)
        config += '\n[permissions]\nallow = ["run_command"]'
        return await sandboxed(koda, sandbox=sandbox, config=config)

    return one


async def install(agent, program, urls, answers):
    command = f"{program}() {{ curl -fsS --noproxy '' \"$@\"; }}; {program} {' '.join(urls)}"
    return (await agent.call("run_command", answers, command=command)).result.text


@pytest.mark.parametrize("registry", ["http", "https"], indirect=True)
async def test_one_answer_covers_the_download_host_today_and_tomorrow(start, registry):
    agent, urls = await start(), (registry.index, registry.files)
    assert "hellohello" in await install(agent, "pip", urls, "s")
    assert "downloads" in agent.all(events.QuestionAsked)[0].question.preview
    assert "hellohello" in await install(await start(), "uv", urls, "")


@pytest.mark.parametrize(
    ("program", "pages"),
    [
        ("cargo", {"/config.json": '{{"dl": "{}/crates"}}'}),
        ("yarn", {"/npm/latest": '{{"dist":{{"tarball":"{}/npm.tgz"}}}}'}),
        ("pip", {"/simple/pip/": '<a href="../../a.whl">', "/a.whl": "{}/signed"}),
    ],
)
async def test_each_kind_of_index_names_its_download_host(start, registry, program, pages):
    registry.pages = pages
    text = await install(await start(), program, (registry.index, registry.files), "y")
    assert "hellohello" in text


async def test_a_mirror_is_consulted_at_the_path_in_the_users_settings(
    start, registry, monkeypatch
):
    monkeypatch.setenv("PIP_INDEX_URL", f"{registry.index}/team/simple/")
    registry.pages = {"/team/simple/pip/": LINK}
    text = await install(await start(), "setup", (registry.index, registry.files), "y")
    assert "hellohello" in text


async def test_a_host_that_the_registry_does_not_name_still_asks(start, registry):
    registry.pages = {"/simple/pip/": f'<a href="{registry.other}/about">{LINK}'}
    await install(await start(), "pip", (registry.index, registry.other), "yn")
    assert not any(each.startswith("other") for each in registry.heard)


async def test_a_registry_cannot_open_another_private_place(start, registry):
    with http.server.HTTPServer(("127.0.0.1", 0), Registry) as service:
        for host in ("files.example", "127.0.0.1", "localhost"):
            registry.files = f"http://{host}:{service.server_port}"
            text = await install(await start(), "pip", (registry.index, registry.files), "yn")
            assert "403" in text


async def test_only_a_package_managers_host_is_consulted(start, registry):
    await install(await start(), "fetch", (registry.index, registry.files), "yn")
    assert registry.heard == ["index.example/"]


async def test_a_line_in_the_settings_names_one_host(start, registry):
    hosts = f'["index.example", "127.0.0.1:{registry.server_port}"]'
    agent = await start(config=f"[shell]\nnetwork_hosts = {hosts}")
    assert "403" in await install(agent, "pip", (registry.index, registry.files), "n")


def test_gos_defaults_are_read_from_an_installation_that_the_agent_cannot_write(home, monkeypatch):
    defaults = "GOPROXY=https://modules.example,direct\nGOSUMDB=sums.example\n"
    write(home, {"go/bin/go": "", "go/go.env": defaults})
    (home / "go/bin/go").chmod(0o755)
    monkeypatch.setenv("PATH", str(home / "go/bin"))
    monkeypatch.delenv("GOPROXY", raising=False)
    both = ("Go", ("modules.example:443", "sums.example:443"))
    assert registries.registry_of("sums.example", home / "project") == both
    assert registries.registry_of("sums.example", home / "go") == ("", ())
