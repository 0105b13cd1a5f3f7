"""The corpus. It is chosen to include the commands that a sandbox is likely to break."""
# ruff: noqa: E501

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    name: str
    needs: str  # the programs that it is skipped without
    setup: str  # what the user did earlier, outside the sandbox
    command: str
    check: str = ""  # shows the effect from outside; a case without one is also run as a read call
    online: bool = False  # a write call is granted the registry
    folder: str = "."  # where koda is started
    job: str = ""  # runs in the background first, and prints a line when it is ready


def file(name: str, text: str) -> str:
    return f"mkdir -p $(dirname {name})\ncat > {name} <<'EOF'\n{text}\nEOF\n"


def python(code: str) -> str:
    return file("main.py", code)


PYTEST = file("test_a.py", "def test_a(tmp_path): (tmp_path / '.env').write_text('A=1')")
TYPED = file("a.py", "x: int = 1")
PROJECT = file("pyproject.toml", '[project]\nname="app"\nversion="1"\nrequires-python=">=3.11"')
VENV = "python -m venv --without-pip .venv\n"
POETRY = (
    file(
        "pyproject.toml",
        "[tool.poetry]\npackage-mode=false\n[tool.poetry.dependencies]\npython='^3.11'",
    )
    + "poetry source add -q local $REGISTRY/python/; poetry add -q tiny\n"
)
DOTENV = file(".env", "DB=test.db") + file("app.sh", ". ./.env; echo ${DB:-app.db}")
REPO = "git init -qb main; echo 1 > a; git add -A; git commit -qm one; echo 22 > a\n"
REMOTE = REPO + "git clone -q --bare . ~/remote; git -C ~/remote branch side\n"
ORIGIN = REMOTE + "git remote add origin ~/remote; git fetch -q\n"
HOOKS = (
    "git init -q ~/hooks; cd ~/hooks\n"
    + file(".pre-commit-hooks.yaml", "- {id: ok, name: ok, entry: ok.sh, language: script}")
    + file("ok.sh", "#!/bin/sh")
    + "chmod +x ok.sh; git add -A; git commit -qm one; git tag v1; cd ~/project\n"
    + 'echo "repos: [{repo: $HOME/hooks, rev: v1, hooks: [{id: ok}]}]" > .pre-commit-config.yaml\n'
    + REPO
    + "git checkout -q a; pre-commit install-hooks; mv ~/hooks ~/gone\n"
)
NODE = file("package.json", '{"name": "app", "version": "1.0.0", "scripts": {"test": "tiny"}}')
NPM, PNPM = NODE + "npm install -s tiny\n", NODE + "pnpm add -s tiny\n"
MONOREPO = (
    file("package.json", '{"workspaces": ["web"]}')
    + file("web/package.json", '{"name": "web", "scripts": {"test": "tiny"}}')
    + "npm install -s tiny; echo node_modules > .gitignore\n"
    + REPO
    + "git checkout -q a; echo new > web/b\n"
)
CARGO = (
    file(
        "Cargo.toml",
        '[package]\nname="app"\nversion="1.0.0"\nedition="2021"\n[dependencies]\ntiny="1"',
    )
    + file("src/main.rs", 'fn main() { println!("built") }')
    + "cargo fetch -q\n"
)
GO = (
    file("go.mod", "module app\ngo 1.21")
    + file("a.go", 'package app\nimport _ "example.com/tiny"')
    + "go get example.com/tiny\n"
)
C = file("a.c", '#include <stdio.h>\nint main(void) { puts("ran"); }')
BUILT = C + "cc -g a.c -o app\n"
JAVA = (
    file(
        "A.java",
        "class A { public static void main(String[] a) throws Exception { "
        'System.out.println(java.io.File.createTempFile("abc", "d").delete()); } }',
    )
    + "javac A.java\n"
)
_POM = "<project><modelVersion>4.0.0</modelVersion>{}<packaging>pom</packaging></project>"
_PARENT = "<groupId>a</groupId><artifactId>base</artifactId><version>1.0</version>"
MAVEN = file("~/.m2/repository/a/base/1.0/base-1.0.pom", _POM.format(_PARENT)) + file(
    "pom.xml", _POM.format(f"<parent>{_PARENT}</parent><artifactId>app</artifactId>")
)
SERVER = "import socket\nl = socket.create_server(('127.0.0.1', {}))\n"
LOG = "git log --format=%s"

CASES = (
    Case("pytest", "pytest", PYTEST, "pytest -q | cut -d' ' -f1-2"),
    Case("pytest -n 2", "pytest", PYTEST, "pytest -qn2 | tail -1 | cut -d' ' -f1-2"),
    Case("mypy", "mypy", TYPED, "mypy a.py"),
    Case("ruff check", "ruff", TYPED, "ruff check"),
    Case("py_compile", "python", TYPED, "python -m py_compile a.py"),
    Case("multiprocessing", "python", python("import multiprocessing as m\nprint(m.Pool(2).map(abs, [-1]))"), "python main.py"),
    Case("pseudo-terminal", "python", python("import pty\npty.openpty()"), "python main.py"),
    Case("pip install", "pip", VENV, "pip -q --python .venv install tiny", ".venv/bin/tiny", True),
    Case("pip install, venv under home", "pip", "python -m venv --without-pip ~/env", "pip -q --python ~/env install tiny", "~/env/bin/tiny", True),
    Case("uv add", "uv", PROJECT, "uv add -q tiny", ".venv/bin/tiny; uv run -q tiny", True),
    Case("uv run, synced", "uv", PROJECT + "uv add -q tiny", "uv run -q tiny"),
    Case("uv sync --offline", "uv", PROJECT + "uv add -q tiny; rm -r .venv", "uv sync -q --offline", ".venv/bin/tiny"),
    Case("uvx", "uv", "", "uv tool run -q tiny", "true", True),
    Case("poetry run", "poetry", POETRY, "poetry run tiny"),
    Case("poetry add", "poetry", POETRY, "poetry add other >out || { cat out; exit 1; }", "poetry run other", True),
    Case("script loads .env", "sh", DOTENV, "sh app.sh"),
    Case("migration loads .env", "sh", DOTENV, "touch $(sh app.sh)", "ls"),
    Case("copy beside .env", "cp", DOTENV, "mkdir out; cp .env app.sh out", "cat out/.env"),
    Case("exported MAX_TOKENS", "sh", "", "echo $MAX_TOKENS"),
    Case("exported MAIL_PASSWORD", "python", python("import os\nprint('MAIL_PASSWORD' in os.environ)"), "python main.py"),
    Case("sqlite3, WAL", "sqlite3", "sqlite3 db 'pragma journal_mode=wal; create table t(a)'", "sqlite3 db 'select count(*) from t'"),
    Case("pre-commit run, cached", "pre-commit git", HOOKS, "pre-commit run -a"),
    Case("pre-commit install", "pre-commit git", HOOKS, "pre-commit install", "ls .git/hooks/pre-commit"),
    Case("git commit, pre-commit hook", "pre-commit git", HOOKS + "pre-commit install; echo 3 > a", "git commit -qam two", LOG),
    Case("npm ci", "npm", NPM + "rm -r node_modules", "npm ci -s", "npm -s test", True),
    Case("npm ci --offline", "npm", NPM + "rm -r node_modules", "npm ci -s --offline", "npm -s test"),
    Case("npm test", "npm", NPM, "npm -s test"),
    Case("npm install, project .npmrc", "npm", NODE + "echo save-exact=true > .npmrc", "npm install -s tiny", "grep tiny package.json", True),
    Case("npx, used before", "npx", "npx -y tiny", "npx -y --prefer-offline tiny"),
    Case("npm version", "npm git", NODE + REPO + "git checkout -q a", "npm version patch", "git tag"),
    Case("yarn add", "yarn", NODE, "yarn -s add tiny --registry $REGISTRY/npm/", "yarn -s test", True),
    Case("yarn install --offline", "yarn", NODE + "yarn -s add tiny --registry $REGISTRY/npm/; rm -r node_modules", "yarn -s --offline", "yarn -s test"),
    Case("pnpm test", "pnpm", PNPM, "pnpm -s test"),
    Case("pnpm add, after the user's", "pnpm", PNPM, "pnpm add other >out || { cat out; exit 1; }", "pnpm -s exec other", True),
    Case("pnpm add, before the user's", "pnpm", NODE, "pnpm add tiny >out || { cat out; exit 1; }", "pnpm -s add other && pnpm -s test", True),
    Case("npm test, monorepo subfolder", "npm git", MONOREPO, "npm -s test", folder="web"),
    Case("cargo run, crate fetched", "cargo", CARGO, "cargo run -q"),
    Case("cargo add", "cargo", CARGO, "echo 'other=\"1\"' >> Cargo.toml; cargo fetch -q", "grep -c other Cargo.lock", True),
    Case("go list, module fetched", "go", GO, "go list -deps"),
    Case("go build", "go", GO, "go build ./..."),
    Case("go get", "go", GO, "go get example.com/other 2>/dev/null", "cat go.mod", True),
    Case("make test", "make cc", C + file("Makefile", "test: a\n\t./a"), "make -s test"),
    Case("cmake", "cmake make cc", C + file("CMakeLists.txt", "cmake_minimum_required(VERSION 3.10)\nproject(a C)\nadd_executable(a a.c)"), "(cmake -B b && cmake --build b) >/dev/null", "b/a"),
    Case("address sanitizer", "cc", C + "cc -fsanitize=address a.c -o app", "./app"),
    Case("gdb", "gdb cc", BUILT, "gdb -q -batch -ex 'break main' -ex run -ex continue app 2>&1 | grep -c '^ran\\|^Breakpoint 1,'"),
    Case("strace", "strace cc", BUILT, "strace -qq -e trace=none ./app"),
    Case("valgrind", "valgrind cc", BUILT, "valgrind -q ./app"),
    Case("script uses /tmp", "sh", file("a.sh", "f=/tmp/corpus-$$; echo x > $f; cat $f; rm $f"), "sh a.sh"),
    Case("program built in /tmp", "cc", C, "f=/tmp/corpus-$$; cc a.c -o $f && $f && rm $f"),
    Case("Java createTempFile", "java javac", JAVA, "java A"),
    Case("mvn -o, ~/.m2 filled", "mvn", MAVEN, "mvn -B -o -q validate"),
    Case("git status, log, diff", "git", REPO, f"git status -s; {LOG}; git diff --stat"),
    Case("git add -A beside .env", "git", REPO + DOTENV + "echo .env > .gitignore", "git add -A && git commit -qm two", "git ls-files"),
    Case("git stash, pop", "git", REPO, "git stash -q && git stash pop -q", "git status -s"),
    Case("git rebase", "git", REPO, "git switch -qc b && git commit -qam two && git rebase -qf main", LOG),
    Case("git switch to a remote branch", "git", ORIGIN, "git switch -q side", "git rev-parse --abbrev-ref @{u}"),
    Case("git remote add", "git", REPO, "git remote add up https://forge.example/a", "git remote"),
    Case("git worktree add ../x", "git", REPO, "git worktree add -q ../x", "git -C ../x branch --show-current"),
    Case("git commit, SSH-signed", "git ssh-keygen", REPO + "ssh-keygen -qN '' -t ed25519 -f ~/key; git config gpg.format ssh; git config user.signingkey ~/key", "git commit -qSam two", "git cat-file commit @ | grep -c gpgsig"),
    Case("git push, remote on disk", "git", ORIGIN + "git commit -qam two", "git push -q origin main", f"cd ~/remote; {LOG}"),
    Case("git status, monorepo subfolder", "npm git", MONOREPO, "git status -s", folder="web"),
    Case("git commit, monorepo subfolder", "npm git", MONOREPO, "git add -A && git commit -qm two", LOG, folder="web"),
    Case("test opens a loopback server", "python", python(SERVER.format(0) + "socket.create_connection(l.getsockname())"), "python main.py"),
    Case("test starts its own Redis", "redis-server", "", "s=${TMPDIR:-/tmp}/r$$; redis-server --port 0 --unixsocket $s --save '' >/dev/null & for _ in $(seq 99); do test -S $s || sleep 0.1; done; redis-cli -s $s ping; kill $!; wait"),
    Case("curl to the user's service", "curl", "", "curl -sS $REGISTRY/go/example.com/tiny/@v/list"),
    Case("dev server job, then curl", "python curl", "", "curl -sS -o /dev/null 127.0.0.1:$FREE_PORT", job="exec python -u -m http.server -b 127.0.0.1 $FREE_PORT"),
    Case("ps finds the user's process", "ps", "", "ps -o uid= -p $USERS_PID"),
)  # fmt: skip
