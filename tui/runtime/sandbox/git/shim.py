"""Runs inside the sandbox in place of gpg, ssh-keygen, ssh and the like, and asks `relay.py`.

Its arguments are the relay's folder, the program that it stands for, and that program's own. It
imports nothing of koda's, which the sandbox can't see.
"""

import json
import os
import socket
import sys

_LITERAL_KEY = ".git_signing_key_tmp"  # git writes a key given in its config to such a file


def _read(path: str | int) -> str:
    with open(path, "rb", closefd=isinstance(path, str)) as file:
        return file.read().decode("latin-1")


def main(folder: str, program: str, *given: str) -> int:
    arguments, data, key, out = list(given), "", "", ""
    if program == "ssh-keygen" and arguments[:2] == ["-Y", "sign"]:
        data, out = _read(arguments[-1]), f"{arguments[-1]}.sig"
        key = arguments[arguments.index("-f") + 1]
        key = f"key::{_read(key).strip()}" if _LITERAL_KEY in key else os.path.abspath(key)
    elif program == "gpg" and "-bsau" in arguments:
        data, key = _read(0), arguments[-1]
    elif program in ("ssh-keygen", "gpg"):  # Checking a signature needs no private key.
        os.execvp(program, [program, *arguments])
    elif program == "credential":
        data = _read(0)
    elif program != "ssh":
        arguments = [os.path.abspath(arguments[-1])]
    request = {"program": program, "arguments": arguments, "data": data, "key": key}
    request["protocol"] = os.environ.get("GIT_PROTOCOL", "")
    out = out and os.path.abspath(out)

    os.chdir(folder)  # A socket's path may be no longer than about 100 bytes.
    with socket.socket(socket.AF_UNIX) as relay:
        relay.connect("socket")
        socket.send_fds(relay, [b" "], [0, 1, 2])
        relay.sendall(json.dumps(request).encode() + b"\n")
        status, output, errors = json.loads(relay.makefile("rb").read() or '[1, "", ""]')
    os.write(2, errors.encode())
    with open(out or 1, "wb") as file:
        file.write(output.encode("latin-1"))
    return int(status)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
