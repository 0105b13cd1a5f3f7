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
    job: str = ""  # the agent's background job, which has started once it listens on $PORT
    service: str = ""  # the same for a server of the user's, outside the sandbox
    shows: str = (
        r"(?s).+"  # the parts of the output to compare, which leaves out times and the like
    )


def file(name: str, text: str) -> str:
    return f"mkdir -p $(dirname {name})\ncat > {name} <<'EOF'\n{text}\nEOF\n"


def python(code: str) -> str:
    return file("main.py", code)


PYTEST = file("test_a.py", "def test_a(tmp_path): (tmp_path / '.env').write_text('A=1')")
TYPED = file("a.py", "x: int = 1")
PASSED = r"\d+ (?:passed|failed)"
TOX = file("tox.ini", "[testenv]\nskip_install=true\ndeps=tiny\ncommands=tiny")
FLASK = file(".env", "DATABASE=test.db") + file(
    "app.py",
    "import os, flask, sqlite3\napp = flask.Flask('app')\n"
    "app.route('/')(lambda: 'up')\ndatabase = lambda: os.environ.get('DATABASE', 'app.db')\n"
    "app.cli.command('current')(lambda: print(database()))\n"
    "app.cli.command('upgrade')(lambda: sqlite3.connect(database()).execute('create table t(a)'))",
)
FLASK_TEST = file(
    "test_app.py",
    "import app, unittest\nclass T(unittest.TestCase):\n"
    "    def test(self): assert app.app.test_client().get('/').text == 'up'",
)
PROJECT = file("pyproject.toml", '[project]\nname="app"\nversion="1"\nrequires-python=">=3.11"')
VENV = "python -m venv --without-pip .venv\n"
HOME_VENV = "python -m venv --without-pip ~/env\n"
POETRY = (
    file(
        "pyproject.toml",
        "[tool.poetry]\npackage-mode=false\n[tool.poetry.dependencies]\npython='^3.11'",
    )
    + "poetry source add -q local $REGISTRY/python/; poetry add -q tiny\n"
)
REPO = "git init -qb main; echo 1 > a; git add -A; git commit -qm one; echo 22 > a\n"
REMOTE = REPO + "git clone -q --bare . ~/remote; git -C ~/remote branch side\n"
ORIGIN = REMOTE + "git remote add origin ~/remote; git fetch -q\n"
SERVED = REMOTE + "git -C ~/remote update-server-info; rm -rf $SERVED; cp -r ~/remote $SERVED\n"
SUBMODULE = (
    SERVED
    + "git submodule -q add $REGISTRY/git lib; git commit -qm two; git submodule -q deinit lib; rm -rf .git/modules\n"
)
SHELL_HOOK = REPO + file(".git/hooks/pre-commit", "#!/bin/sh\necho hook") + "chmod +x .git/hooks/*"
LOCAL_HOOKS = REPO + file(".pre-commit-config.yaml", "repos: [{repo: local, hooks: [{id: ok, name: ok, entry: 'true', language: system}]}]")  # fmt: skip
GPG = (
    REPO
    + "gpg -q --batch --passphrase '' --quick-gen-key 'Me <me@example.com>' ed25519; gpgconf --kill all"
)
SIGNED = "git cat-file commit @ | grep -c gpgsig"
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
TYPESCRIPT = file("a.ts", "export const a: number = 1") + file("tsconfig.json", '{"compilerOptions": {"incremental": true, "lib": ["es5"], "skipLibCheck": true}}')  # fmt: skip
JS_TEST = file("a.test.js", "test('a', () => expect(1).toBe(1))")
VITE = NPM + file("vite.config.mjs", "export default {}") + file("index.html", "<p>up</p>")
HUSKY = NPM + "echo node_modules > .gitignore\n" + REPO + file(".husky/pre-commit", "echo hook")
_PLAYWRIGHT = 'ln -s "$(dirname "$(realpath "$(which playwright-core)")")" playwright\n'
BROWSER = _PLAYWRIGHT + file(
    "a.js",
    "require('./playwright').chromium.launch({channel: 'chromium', executablePath: process.argv[2], "
    "args: ['--no-proxy-server', '--host-resolver-rules=MAP * ~NOTFOUND']})"
    ".then(async b => { console.log(await (await b.newPage()).evaluate('1 + 1')); await b.close() })",
)
CACHED_BROWSER = BROWSER + (
    "b=$(node -p \"require('./playwright').chromium.executablePath()\")\n"
    "mkdir -p $(dirname $b); printf '#!/bin/sh\\nexec chromium \"$@\"' > $b; chmod +x $b"
)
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
    + file("a_test.go", 'package app\nimport "testing"\nfunc TestA(*testing.T) {}')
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
LOOPBACK = python("import socket\nl = socket.create_server(('127.0.0.1', 0))\nsocket.create_connection(l.getsockname())")  # fmt: skip
REDIS = "exec redis-server --port $PORT --bind 127.0.0.1 --save ''"
OWN_REDIS = file("test.sh", f"({REDIS}) >/dev/null &\nfor _ in $(seq 50); do redis-cli -p $PORT ping 2>/dev/null && break; sleep 0.1; done; kill $!; wait")  # fmt: skip
INITDB = "initdb -N -A trust -U me --no-instructions"
PSQL = "psql -h 127.0.0.1 -p $PORT -U me -Atc 'select 42' postgres"
OWN_POSTGRES = file("test.sh", f'd=$(mktemp -d); {INITDB} $d >/dev/null && pg_ctl -sw -D $d -l $d/log -o "-p $PORT -k $d" start && {PSQL} && pg_ctl -s -D $d -m immediate stop; s=$?; rm -r $d; exit $s')  # fmt: skip
FETCH = "curl -sS 127.0.0.1:$PORT"
LOG = "git log --format=%s"

CASES = (
    Case("pytest", "pytest", PYTEST, "pytest -q", shows=PASSED),
    Case("pytest -n 2", "pytest", PYTEST, "pytest -q -n 2", shows=PASSED),
    Case("pytest --cov", "pytest coverage", PYTEST, "pytest -q --cov", shows=PASSED + "|TOTAL.*"),
    Case("mypy", "mypy", TYPED, "mypy a.py"),
    Case("ruff check", "ruff", TYPED, "ruff check"),
    Case("black --check", "black", TYPED, "black --check ."),
    Case("multiprocessing", "python", python("import multiprocessing as m\nprint(m.Pool(2).map(abs, [-1]))"), "python main.py"),
    Case("pseudo-terminal", "python", python("import pty\npty.openpty()"), "python main.py"),
    Case("pip --user tool", "pip", "PYTHONUSERBASE=~/.local pip -q install --prefix ~/.local tiny", "PYTHONPATH=$(echo ~/.local/lib/*/*-packages) tiny"),
    Case("program in a venv under home", "pip", HOME_VENV + "pip -q --python ~/env install tiny", "tiny"),
    Case("pip install, venv under home", "pip", HOME_VENV, "pip -q --python ~/env install tiny", "~/env/bin/tiny", True),
    Case("venv and pip install", "pip", "", VENV + "pip -q --python .venv install tiny", ".venv/bin/tiny", True),
    Case("uv run, synced", "uv", PROJECT + "uv add -q tiny", "uv run -q tiny"),
    Case("uv sync", "uv", PROJECT + "uv add -q tiny; rm -r .venv", "uv sync -q", ".venv/bin/tiny", True),
    Case("uv add", "uv", PROJECT, "uv add -q tiny", ".venv/bin/tiny; uv run -q tiny", True),
    Case("uvx", "uv", "", "uv tool run -q tiny", "true", True),
    Case("tox", "tox", TOX, "tox -q", "ls .tox/py/bin/tiny", True, shows="(?m)^tiny|congratulations"),
    Case("poetry run", "poetry", POETRY, "poetry run tiny"),
    Case("poetry add, then the user's run", "poetry", POETRY, "poetry add other", "poetry run other", True, shows="Installing.*"),
    Case("unittest, Flask app", "flask", FLASK + FLASK_TEST, "python -m unittest", shows="OK|FAILED"),
    Case("flask command reads .env", "flask", FLASK, "flask current"),
    Case("flask migration reads .env", "flask", FLASK, "flask upgrade", "ls *.db"),
    Case("app reads exported MAIL_PASSWORD", "python", python("import os\nprint('MAIL_PASSWORD' in os.environ)"), "python main.py"),
    Case("sqlite3, WAL", "sqlite3", "sqlite3 db 'pragma journal_mode=wal; create table t(a)'", "sqlite3 db 'select count(*) from t'"),
    Case("flask run job, then curl", "flask curl", FLASK, FETCH, job="FLASK_SKIP_DOTENV=1 flask run -p $PORT"),
    Case("pre-commit run, local hooks", "pre-commit git", LOCAL_HOOKS, "pre-commit run -a"),
    Case("pre-commit run, cached", "pre-commit git", HOOKS, "pre-commit run -a"),
    Case("git commit, pre-commit hook", "pre-commit git", HOOKS + "pre-commit install; echo 3 > a", "git commit -qam two", LOG),
    Case("pre-commit install", "pre-commit git", HOOKS, "pre-commit install", "ls .git/hooks/pre-commit"),

    Case("npm ci", "npm", NPM + "rm -r node_modules", "npm ci -s", "npm -s test", True),
    Case("npm run build", "npm tsc", NPM + TYPESCRIPT + "npm pkg set scripts.build=tsc", "npm run build", "cat a.js"),
    Case("npm install, project .npmrc", "npm", NODE + "echo save-exact=true > .npmrc", "npm install -s tiny", "grep tiny package.json", True),
    Case("npx, used before", "npx", "npx -y tiny", "npx -y tiny", online=True),
    Case("npm version", "npm git", NODE + REPO + "git checkout -q a", "npm version patch", "git tag"),
    Case("npm test, monorepo subfolder", "npm git", MONOREPO, "npm -s test", folder="web"),
    Case("yarn install", "yarn", NODE + "yarn -s add tiny; rm -r node_modules", "yarn -s", "yarn -s test 2>/dev/null", True, shows="(?m)^error.*"),
    Case("pnpm jest", "pnpm jest", PNPM + JS_TEST, "pnpm exec jest", shows=PASSED),
    Case("pnpm tsc", "pnpm tsc", PNPM + TYPESCRIPT, "pnpm exec tsc --noEmit"),
    Case("pnpm biome lint", "pnpm biome", PNPM + TYPESCRIPT, "pnpm exec biome lint a.ts", shows=r"Checked \d+"),
    Case("git commit, husky hook", "npm git husky", HUSKY + "husky", "git commit -qam two", LOG),
    Case("pnpm add, after the user's", "pnpm", PNPM, "pnpm add other", "pnpm -s exec other", True, shows=r"\+ \w+"),
    Case("pnpm install, after the user's", "pnpm", PNPM + "npm pkg set dependencies.other=1", "pnpm install", "pnpm -s exec other", True, shows=r"\+ \w+"),
    Case("pnpm install, fresh, with husky", "pnpm git husky", NODE + REPO + "npm pkg set dependencies.tiny=1 scripts.prepare=husky", "pnpm install", "pnpm -s test; git config core.hooksPath; pnpm -s add other", True, shows=r"\+ \w+"),
    Case("yarn eslint", "yarn eslint", NODE + JS_TEST + file("eslint.config.mjs", "export default [{}]"), "yarn -s exec eslint", shows="(?m)^error.*"),
    Case("vitest run", "npm vitest", VITE + JS_TEST, "vitest run --globals", shows=PASSED),
    Case("vite build", "npm vite", VITE, "vite build -l error", "cat dist/index.html"),
    Case("vite job, then curl", "npm vite curl", VITE, FETCH, job="vite --host 127.0.0.1 --port $PORT"),
    Case("playwright, the system's browser", "playwright-core chromium", BROWSER, "node a.js $(which chromium)"),
    Case("playwright, browser in ~/.cache", "playwright-core chromium", CACHED_BROWSER, "node a.js"),

    Case("cargo test", "cargo", CARGO, "cargo test -q", shows=PASSED),
    Case("cargo clippy", "cargo-clippy", CARGO, "cargo clippy -q"),
    Case("cargo run, crate fetched", "cargo", CARGO, "cargo run -q"),
    Case("go test", "go", GO + "go test", "go test", shows="PASS"),
    Case("go list, module fetched", "go", GO, "go list -deps"),
    Case("make test", "make cc", C + file("Makefile", "test: a\n\t./a"), "make -s test"),
    Case("cmake build", "cmake make cc", C + file("CMakeLists.txt", "cmake_minimum_required(VERSION 3.10)\nproject(a C)\nadd_executable(a a.c)"), "cmake -B b && cmake --build b", "b/a", shows="Built.*"),
    Case("address sanitizer", "cc", C + "cc -fsanitize=address a.c -o app", "./app"),
    Case("valgrind", "valgrind cc", BUILT, "valgrind -q ./app"),
    Case("gdb", "gdb cc", BUILT, "gdb -q -batch -ex 'break main' -ex run -ex continue app", shows="(?m)^ran|^Breakpoint 1,"),
    Case("strace", "strace cc", BUILT, "strace -qq -e trace=none ./app"),
    Case("script uses /tmp", "sh", file("a.sh", "f=/tmp/corpus-$$; echo x > $f; cat $f; rm $f"), "sh a.sh"),
    Case("program built in /tmp", "cc", C, "f=/tmp/corpus-$$; cc a.c -o $f && $f && rm $f"),
    Case("javac", "java javac", JAVA, "javac -d out A.java", "ls out"),
    Case("Java createTempFile", "java javac", JAVA, "java A"),
    Case("mvn -o, ~/.m2 filled", "mvn", MAVEN, "mvn -B -o -q validate", "true"),

    Case("git status, log, diff, blame", "git", REPO, f"git status -s; {LOG}; git diff --stat; git blame -s a"),
    Case("git commit, shell hook", "git", SHELL_HOOK, "git commit -qam two", LOG),
    Case("git add -A beside .env", "git", REPO + FLASK + "echo .env > .gitignore", "git add -A && git commit -qm two", "git ls-files"),
    Case("git stash, pop", "git", REPO, "git stash -q && git stash pop -q", "git status -s"),
    Case("git switch -c, rebase", "git", REPO, "git switch -qc b && git commit -qam two && git rebase -qf main", LOG),
    Case("git bisect run", "git", REPO + "git commit -qam two; git commit -qm three --allow-empty", "git bisect start @ @~2 && git bisect run grep -q 1 a", "git log -1 --format=%s bisect/bad", shows="first bad"),
    Case("git switch to a remote branch", "git", ORIGIN, "git switch -q side", "git rev-parse --abbrev-ref @{u}"),
    Case("git worktree add ../x", "git", REPO, "git worktree add -q ../x", "git -C ../x branch --show-current"),
    Case("git remote add, config", "git", REPO, "git remote add up https://forge.example/a && git config pull.rebase true", "git remote; git config pull.rebase"),
    Case("git commit, SSH-signed", "git ssh-keygen", REPO + "ssh-keygen -qN '' -t ed25519 -f ~/key; git config gpg.format ssh; git config user.signingkey ~/key", "git commit -S -qam two", SIGNED),
    Case("git commit, GPG-signed", "git gpg", GPG, "git commit -S -qam two", SIGNED + "; gpgconf --kill all"),
    Case("git push, remote on disk", "git", ORIGIN + "git commit -qam two", "git push -q origin main", f"cd ~/remote; {LOG}"),
    Case("git fetch, HTTP remote", "git", SERVED + "git remote add origin $REGISTRY/git", "git fetch -q", "git branch -r", True),
    Case("git submodule update --init", "git", SUBMODULE, "git submodule -q update --init", "git -C lib ls-files; git config submodule.lib.url", True),
    Case("git status, monorepo subfolder", "npm git", MONOREPO, "git status -s", folder="web"),
    Case("git commit, monorepo subfolder", "npm git", MONOREPO, "git add -A && git commit -qm two", LOG, folder="web"),

    Case("psql to the user's Postgres", "initdb psql", f"{INITDB} ~/data", PSQL, service="exec postgres -D ~/data -p $PORT -k '' -F"),
    Case("redis-cli to the user's Redis", "redis-server", "", "redis-cli -p $PORT ping", service=REDIS),
    Case("test starts its own Redis", "redis-server", OWN_REDIS, "sh test.sh"),
    Case("test starts its own Postgres", "initdb psql", OWN_POSTGRES, "sh test.sh"),
    Case("test opens a loopback server", "python", LOOPBACK, "python main.py"),
    Case("lsof finds the user's server", "redis-server lsof", "", "lsof -Fc -i :$PORT -sTCP:LISTEN", service=REDIS, shows="credis"),
)  # fmt: skip
