"""A package registry on loopback, with one tiny package for each package manager."""

import gzip
import hashlib
import http.server
import io
import json
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_) -> None:
        pass


def _write(path: Path, data: bytes | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)


def _zip(files: dict[str, str]) -> bytes:
    with zipfile.ZipFile(raw := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return raw.getvalue()


def _tarball(files: dict[str, str]) -> bytes:
    with tarfile.open(fileobj=(raw := io.BytesIO()), mode="w") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return gzip.compress(raw.getvalue())


def _publish(folder: Path, url: str, name: str) -> None:
    info = f"{name}-1.0.dist-info"
    wheel = {
        f"{name}.py": f"def main(): print('{name}')",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    wheel[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*wheel, f"{info}/RECORD"))
    _write(folder / f"python/{name}/{name}-1.0-py3-none-any.whl", _zip(wheel))

    manifest = {"name": name, "version": "1.0.0", "bin": {name: "index.js"}}
    script = f"#!/usr/bin/env node\nconsole.log('{name}')"
    packed = _tarball({"package/package.json": json.dumps(manifest), "package/index.js": script})
    dist = {"tarball": f"{url}/npm/{name}.tgz", "shasum": hashlib.sha1(packed).hexdigest()}
    listing = {"versions": {"1.0.0": manifest | {"dist": dist}}, "dist-tags": {"latest": "1.0.0"}}
    _write(folder / f"npm/{name}.tgz", packed)
    _write(folder / f"npm/{name}", json.dumps({"name": name} | listing))

    package = f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n'
    crate = _tarball({f"{name}-1.0.0/Cargo.toml": package, f"{name}-1.0.0/src/lib.rs": ""})
    entry = {"name": name, "vers": "1.0.0", "deps": [], "features": {}}
    entry["cksum"] = hashlib.sha256(crate).hexdigest()
    _write(folder / f"cargo/{name}.crate", crate)
    _write(folder / f"cargo/{name[:2]}/{name[2:4]}/{name}", json.dumps(entry))
    _write(folder / "cargo/config.json", json.dumps({"dl": url + "/cargo/{crate}.crate"}))

    module, versions = f"example.com/{name}", folder / f"go/example.com/{name}/@v"
    source = {"go.mod": f"module {module}\n", "a.go": f"package {name}\n"}
    _write(versions / "list", "v1.0.0\n")
    _write(versions / "v1.0.0.info", '{"Version": "v1.0.0"}')
    _write(versions / "v1.0.0.mod", source["go.mod"])
    _write(versions / "v1.0.0.zip", _zip({f"{module}@v1.0.0/{n}": source[n] for n in source}))


@contextmanager
def serving(folder: Path):
    """Yields its port."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as web:
        for name in ("tiny", "other"):
            _publish(folder, f"http://127.0.0.1:{web.server_port}", name)
        threading.Thread(target=web.serve_forever, daemon=True).start()
        yield web.server_port
        web.shutdown()
