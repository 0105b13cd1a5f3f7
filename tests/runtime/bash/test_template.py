import re
import subprocess

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tui.runtime.bash.template import compile_template

# `argv` is a real program, so that each test sees exactly what a program receives.
ARGV = "#!/bin/sh\nfor each; do printf '%s\\0' \"$each\"; done\n"
AWKWARD = [
    *("x; touch M; echo ", "two words", "it's", 'foo"; touch M; echo "', "$(touch M)"),
    *("`touch M`", "\\", "\n", "", "*", "~", "{x}", "{b}", "$HOME", "a[$(touch M)]", "!!", "E"),
]
values = st.lists(
    st.sampled_from(AWKWARD) | st.text(st.characters(codec="utf-8", exclude_characters="\0")),
    max_size=3,
).map("".join)


@pytest.fixture
def run(project, tmp_path):
    (tmp_path / "argv").write_text(ARGV)
    (tmp_path / "argv").chmod(0o755)
    (project / "a file to glob").touch()

    def shell(*arguments, program="bash"):
        done = subprocess.run(
            [program, *arguments],
            cwd=project,
            env={"PATH": f"{tmp_path}:/usr/bin:/bin", "HOME": "/home/someone"},
            capture_output=True,
            stdin=subprocess.DEVNULL,
        )
        assert (done.stderr, done.returncode) == (b"", 0)
        assert not (project / "M").exists()
        return done.stdout.decode().split("\0")[:-1]

    def run(command, program="bash", **given):
        template = compile_template(command, list(given))
        received = shell(*template.shell_arguments(given), program=program)
        assert shell("-c", template.standalone(given), program=program) == received
        return received

    return run


@pytest.mark.parametrize("value", AWKWARD)
@pytest.mark.parametrize("program", ["bash", "sh"])
def test_the_standard_example_gets_one_unchanged_argument(run, value, program):
    assert run("argv -n 'TODO.*{term}' .", program, term=value) == ["-n", f"TODO.*{value}", "."]


PLACES = [
    ("argv {x}", ["@"]),
    ("argv '{x}' \"{x}\"", ["@", "@"]),
    ('argv "found {x}"', ["found @"]),
    ("argv --name={x}.txt {x}{x}", ["--name=@.txt", "@@"]),
    ("argv $'a\\t{x}\\tb' $'\\{x}'", ["a\t@\tb", "\\@"]),
    ('argv \'\\{x}\' "\\{x}" "\\\\{x}" \\\\{x}', ["\\@"] * 4),
    ("argv '${x}' \"\\${x}\"", ["$@", "$@"]),
    ('argv $HOME{x} "$HOME{x}"', ["/home/someone@"] * 2),
    ("argv '{\"é\": {x}}' {{x}}", ['{"é": @}', "{@}"]),
    ("argv \"$(printf '%s.' 'a {x}')\"", ["a @."]),
    ("argv \"`printf '%s.' {x}`\"", ["@."]),
    ('f() { argv {x} "$1"; }; f other', ["@", "other"]),
    ('set -- a b; shift; argv {x} "$@"', ["@", "b"]),
    ('argv {x} "$#"', ["@", "0"]),
    ("IFS=x; set -u; argv {x}", ["@"]),
    ('v={x}; argv "$v"', ["@"]),
    ("V={x} sh -c 'argv \"$V\"'", ["@"]),
    ("sh -c 'argv \"$1\"' sh {x}", ["@"]),
    ('for each in {x} b; do argv "$each"; done', ["@", "b"]),
    ('argv ${UNSET:-{x}} "${UNSET:-a {x}}"', ["@", "a @"]),
    ("cat <<E\n  '{x}' $(echo a) \"{x}\"\nE\nprintf '\\0'", ["  '@' a \"@\"\n"]),
    ("cat <<< {x}; printf '\\0'", ["@\n"]),
    ("cat <(argv {x})", ["@"]),
    ("[[ a{x} == a{x} && a{x} =~ ^a{x}$ ]] && argv same", ["same"]),
    ("case {x} in {x}) argv same;; esac", ["same"]),
    ("# it's {x}\r\nargv \\\r\n  {x} # {x}\r\n", ["@"]),
]


@pytest.mark.parametrize(("command", "expected"), PLACES)
def test_a_value_stays_literal_wherever_it_stands(run, command, expected):
    value = " ".join(AWKWARD) + " \\"
    assert run(command, x=value) == [each.replace("@", value) for each in expected]


def quoted(quotes, *texts):
    parts = st.lists(
        st.sampled_from([("{a}", "{a}"), ("{b}", "{b}"), *texts]), min_size=1, max_size=3
    )
    return parts.map(
        lambda ps: (quotes[0] + "".join(p[0] for p in ps) + quotes[1], [p[1] for p in ps])
    )


pieces = st.one_of(
    quoted(("", ""), ("k", "k"), ("\\'", "'"), ("/", "/"), ("é", "é"), ("k=", "k=")),
    quoted("''", (" ", " "), ('"', '"'), ("\\", "\\"), ("$", "$"), ("#", "#"), ("\n", "\n")),
    quoted('""', (" ", " "), ("'", "'"), ('\\"', '"'), ("\\\\", "\\"), ("\\$", "$"), ("*", "*")),
    quoted(("$'", "'"), ("\\t", "\t"), ("\\'", "'"), ('"', '"')),
)


@given(words=st.lists(st.lists(pieces, min_size=1, max_size=3), max_size=3), a=values, b=values)
@example(words=[], a="{b}", b="{a}")
def test_the_program_receives_the_exact_argv_for_any_quoting_and_any_values(run, words, a, b):
    command = " ".join(["argv {a} {b}", *("".join(text for text, _ in word) for word in words)])
    meaning = {"{a}": a, "{b}": b}
    expected = ["".join(meaning.get(p, p) for _, parts in word for p in parts) for word in words]
    assert run(command, a=a, b=b) == [a, b, *expected]


def test_braces_that_name_no_argument_stay_as_written(run):
    command = "argv '{print $1}' {x} ${HOME} {} HEAD@{1} @{u} '%{code}' '{{.Name}}' \\{y\\} {a,b}"
    assert run(command, x="v") == [
        *("{print $1}", "v", "/home/someone", "{}", "HEAD@{1}", "@{u}", "%{code}", "{{.Name}}"),
        *("{y}", "a", "b"),
    ]


RUN_AS_CODE = r"""
{x}
{x} --version
./scripts/{x}.sh
A=1 "{x}"
ls | {x}
$(which {x})
echo $({x})
v={x}; $v
sh -c 'echo {x}'
/bin/bash -lc "echo {x}"
bash -o pipefail -c {x}
sh -c 'eval "$1"' sh {x}
V={x} sh -c '$V'
bash {x}
eval {x}
eval "echo {x}"
eval "$(echo {x})"
command eval {x}
v={x}; w="$v"; eval "$w"
f() { eval "$1"; }; f {x}
for v in {x}; do eval "$v"; done
echo {x} | while read -r v; do eval "$v"; done
echo $(( {x} ))
echo "$(( 1 + {x} ))"
echo $[{x}]
(( {x} > 1 ))
let n={x}
n={x}; echo $((n + 1))
n={x}; let m=n
for ((i = 0; i < {x}; i++)); do :; done
declare -i n={x}
declare -i n; n={x}
declare -n r={x}
declare -a list={x}
echo ${list[{x}]}
list[{x}]=1
list=([{x}]=1)
n={x}; echo ${s:n}
v={x}; echo ${!v}
v={x}; echo ${v@P}
[[ {x} -eq 1 ]]
[[ -f a && 1 -lt "{x}" ]]
[[ -v {x} ]]
[ -v {x} ]
test -v {x}
read {x}
printf -v {x} a
export {x}
export {x}=1
unset {x}
ls >&{x}
env {x}
env -i A=1 {x}
env -S 'ls {x}'
env BASH_ENV={x} bash script.sh
GIT_SSH_COMMAND={x} git fetch
sudo -u deploy {x}
sudo sh -c 'ls {x}'
timeout -k 1 5 {x}
nice -n 5 nohup env {x}
time {x}
exec {x}
xargs -n 1 {x}
echo {x} | xargs sh -c
echo {x} | xargs env
echo {x} | xargs -I% sh -c 'echo %'
find . -exec {x} {} \;
find . -exec sh -c 'wc {x}' \;
uv run {x}
uv run --with rich python -c 'print({x})'
npx -y {x}
docker exec -u root web {x}
docker run --rm image sh -c 'ls {x}'
unknown-wrapper --flag bash -c 'ls {x}'
python -c 'print("{x}")'
python3.12 -Bc{x}
python -m {x}
python -u {x}
python -{x} a.py
node -e 'console.log({x})'
node --eval={x}
perl -ne 'print if /{x}/' a
ruby -e {x}
php -r {x}
awk '/{x}/ {print}' a
awk -F, -v n=1 {x} a
sed 's/{x}/b/' a
sed -n -e 1p -e '/{x}/p' a
sed {x} a
sed -i '' 's/{x}/b/' a
echo {x} | sudo -s
sed -i a --expression={x}
ssh host ls {x}
ssh -o ProxyCommand={x} host ls
echo {x} | ssh host
watch ls {x}
su -c 'ls {x}' root
git -c core.pager={x} log
git rebase -x {x} main
git submodule foreach ls {x}
rg --pre {x} a
trap 'rm {x}' EXIT
alias a={x}
source {x}
. ./{x}.sh
source <(echo {x})
echo {x} | sh
echo {x} | cat | sudo bash -s
echo {x} 2>&1 | python3 -
echo {x} | (cd a && sh)
echo {x} > >(sh)
bash <<< {x}
sh < {x}
sh <<E␤echo {x}␤E
cat <<E | sh␤echo {x}␤E
cd a && python3 - <<E␤print({x})␤E
cat <<E␤$((1 + {x}))␤E
cat <<E␤`{x}`␤E
"$SHELL" -c {x}
${PYTHON:-python3} -c 'print({x})'
bash +x -c {x}
bash +o posix -c {x}
export "v={x}"; eval "$v"
w={x}; : "${v:=$w}"; eval "$v"
printf -vv %s {x}; eval "$v"
set -- -a {x}; getopts a: o; eval "$OPTARG"
echo {x} | (v=$(cat); eval "$v")
v={x}; eval '$v'
v={x}; trap 'sh -c "$v"' EXIT
echo {x} | bash /proc/self/fd/0
echo {x} | xargs --replace=Z bash -c Z
"""


def lines(text):
    return [line.replace("␤", "\n") for line in text.strip().splitlines()]


@pytest.mark.parametrize("command", lines(RUN_AS_CODE))
def test_a_place_where_the_value_would_run_is_rejected(command):
    with pytest.raises(ValueError, match=r"^\{x\} .* as code"):
        compile_template(command, ["x"])


CARRIERS = [
    *("w=$v", 'export "w=$v"', ': "${w:=$v}"', 'w=$(echo "$v")', 'read -r w <<< "$v"'),
    *('printf -v w %s "$v"', 'for w in "$v"; do :; done', 'set -- "$v"; w=$1', 'w=("$v")'),
    *('f() { w=$1; }; f "$v"', 'read -r w < <(echo "$v")', "w=${v%zz}", "w=plain"),
]
USES = [
    *('eval "$v"', "$v", ": $((v))", 'bash -c "$v"', 'echo "$v" | bash', "[[ $v -eq 1 ]]"),
    *('env "$v"', ': "${!v}"', "trap '$v' EXIT", 'echo "$v"', '[ "$v" -eq 1 ]', 'argv "$v"'),
    *("eval 'argv \"$v\"'", 'bash -c \'argv "$1"\' sh "$v"', 'case "$v" in a) ;; esac'),
]
AROUND = ["@", "(@)", "{ @; } 2>&1", "g() { @; }; g", "if :; then @; fi", ': "$(@)"', "@ | cat"]


@given(st.lists(st.sampled_from(CARRIERS), max_size=3), *map(st.sampled_from, (USES, AROUND)))
def test_bash_runs_no_value_of_an_accepted_template(project, carriers, use, around):
    def named(text, number):
        return re.sub(r"(?<!-)\b[vw]\b", lambda old: f"n{number + (old[0] == 'w')}", text)

    steps = [named(step, number) for number, step in enumerate([*carriers, use])]
    try:
        template = compile_template("n0={x}; " + around.replace("@", "; ".join(steps)), ["x"])
    except ValueError:
        return
    for value in ("touch M", "a[$(touch M)]"):
        arguments = template.shell_arguments({"x": value})
        subprocess.run(["bash", *arguments], cwd=project, capture_output=True, input=b"")
        assert not (project / "M").exists()


ORDINARY = r"""
rg -n 'TODO.*{x}' .
pytest -q -k {x} 2>&1 | tail -20
python -m pytest -c setup.cfg {x}
python3 scripts/report.py -c {x}
python -c 'import sys; print(sys.argv[1])' {x}
echo {x} | python3 -c 'import sys; print(sys.stdin.read())'
cat {x} | python3 -m json.tool
python3 tool.py <<< {x}
node --test {x}
node build.js -e {x}
bash -n {x}
bash scripts/deploy.sh {x}
./scripts/deploy.sh {x}
awk '{print $1}' {x}
awk '{print}' {x}
awk -v name={x} '$1 == name' data.txt
grep {x} log | awk '{print $2}' | sed 's/a/b/'
sed -n '1,20p' {x}
sed -i -e 's/a/b/' {x}
perl -pi -e 's/a/b/' {x}
jq '{name}' {x}
jq --arg v {x} '.[$v]' a.json
find . -name {x} -exec wc {} +
find . -exec grep -l {x} {} \;
git ls-files {x} | xargs wc -l
git ls-files {x} | xargs -I {file} cp {file} out
git ls-files {x} | xargs sh -c 'wc "$@"' sh
git log --oneline -n {x}
git commit -m {x}
git -C {x} status
git -c user.name={x} commit
git clean -n -x {x}
grep python -c {x}
env NAME={x} npm test
NAME={x} npm run -s build
export NAME={x}; make test
timeout {x} sleep 1
sudo -u {x} id
command -v {x}
uv run pytest {x}
uv run --with {x} pytest
npx eslint {x}
docker run --rm -e A=1 {x} ls
docker compose exec web pytest {x}
kubectl logs {x}
ssh {x} uptime
echo {x} | ssh host 'cat > note'
curl -s -w '%{http_code}' "https://example.com/?q={x}"
gh api repos/{owner}/{repo}/issues/{x}
[ {x} -eq 1 ] && echo one
[[ -f {x} && $# -eq 0 ]] && echo file
test -f {x} || exit 1
cd {x} && source .venv/bin/activate && echo $((1 + 2))
trap 'rm -f tmp' EXIT; cat {x} > tmp
list=({x} b); echo "${list[0]}"
read -r first <<< {x}; echo "$first"
printf '%s\n' {x} >> notes.md
echo 'ls' | sh > {x}
"$PYTHON" -m pytest {x}
$CC -c {x}
rg "PATH={x}" .
echo "n={x}"; n=3; echo $((n + 1))
eval "$(pyenv init -)"; PATH="$HOME/bin:$PATH" pytest {x}
v={x}; trap 'rm -f -- "$v"' EXIT
cat > {x} <<'E'␤$(text)␤E
"""


@pytest.mark.parametrize("command", lines(ORDINARY))
def test_an_ordinary_template_is_accepted(command):
    compile_template(command, ["x"]).check({"x": "value"})


@pytest.mark.parametrize(
    ("command", "args", "message"),
    [
        ("ls", ["path"], "'path', which the command never uses"),
        ("ls # {path}", ["path"], "'path', which the command never uses"),
        ("ls ${path}", ["path"], r"without the \$"),
        ("cat {file}", [], r"\{file\} is not in args"),
        ("cat '{file}'", [], r"\{file\} is not in args"),
        ("cat --name={flie}", ["file"], r"\{flie\} is not in args, which has 'file' unused"),
        ("ls {a}", ["a", "a"], "twice"),
        ("  ", [], "empty"),
        ("ls \0", [], "NUL"),
        ("ls " + "a" * 20_000, [], "over 20,000 characters"),
        ("ls && " * 200 + "ls", [], "or 200 commands"),
        ("a=1; " * 201, [], "or 200 commands"),
        ("ls" + " {x}" * 1000, ["x"], "1,000 words"),
        ("echo {1..{x}}", ["x"], "Use seq"),
        ("echo '{x}", ["x"], "can't be read as shell syntax"),
        ("cat <<'E'\n{x}\nE", ["x"], "Remove the delimiter's quotes"),
        ("echo ${s/a/{x}}", ["x"], "as a pattern or as code"),
        ("echo \\{x}", ["x"], "follows a backslash"),
        ('echo `echo \\"{x}`', ["x"], "backticks"),
        ("printf 'Hello {x}'", ["x"], "printf's format"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_faulty_template_is_rejected_with_its_reason(command, args, message):
    with pytest.raises(ValueError, match=message):
        compile_template(command, args)


@pytest.mark.parametrize(
    "command",
    [
        *("rg {x} .", "rg '{x}' .", 'rg ""{x}.py', "rg {x} -- .", "env -- rg {x}", "rg -{x}"),
        *("find -- {x}", 'v={x}; rg "$v"', "rg >out {x}", "git log -- a | rg {x}"),
    ],
)
def test_a_value_that_would_be_an_option_is_refused(command):
    with pytest.raises(ValueError, match=r"x would be read by (rg|find) as an option"):
        compile_template(command, ["x"]).check({"x": "--pre=./x"})


@pytest.mark.parametrize(
    "command",
    ["argv -- {x} .", "argv ./{x}", "argv --glob={x}", "argv 'TODO.*{x}'", "printf '%s\\0' {x}"],
)
def test_a_leading_dash_is_fine_where_it_cannot_be_an_option(run, command):
    compile_template(command, ["x"]).check({"x": "--pre=./x"})
    assert any(each.endswith("--pre=./x") for each in run(command, x="--pre=./x"))


def test_an_empty_value_cannot_turn_its_neighbour_into_an_option():
    template = compile_template("rg {a}-{b}", ["a", "b"])
    template.check({"a": "x", "b": "-pre=./x"})
    with pytest.raises(ValueError, match="as an option"):
        template.check({"a": "", "b": "-pre=./x"})


def test_a_list_item_is_not_taken_for_an_option():
    compile_template("git commit -m {x}", ["x"]).check({"x": "- Fix it"})
    template = compile_template('for v in {a} {b}; do git log "$v"; done', ["a", "b"])
    with pytest.raises(ValueError, match="as an option"):
        template.check({"a": "- item", "b": "--output=x"})
    with pytest.raises(ValueError, match="as an option"):
        compile_template("./deploy {x}", ["x"]).check({"x": "- f"})


@pytest.mark.parametrize("command", ["sed -n '{a},{b}p' f", "wrapper sed -e {a},+{b}d f"])
@pytest.mark.parametrize("value", ["1e touch M;1", "", "1\n", "/x/"])
def test_sed_is_given_line_numbers_and_nothing_else(command, value):
    template = compile_template(command, ["a", "b"])
    template.check({"a": "1", "b": "20"})
    with pytest.raises(ValueError, match="b must be a line number"):
        template.check({"a": "1", "b": value})


def test_a_value_may_name_a_deployment_environment(run):
    assert run("ENV={x} printenv -0 ENV", x="$(touch M)") == ["$(touch M)"]


def test_make_is_given_no_value_that_it_would_expand():
    template = compile_template("make {target} FILE={file}", ["target", "file"])
    template.check({"target": "test-unit", "file": "src/a.py"})
    with pytest.raises(ValueError, match="make could run file as code"):
        template.check({"target": "test", "file": "$(shell touch M)"})


@pytest.mark.parametrize(
    "value", ["a\0b", "\ud800", "é" * 60_001], ids=["NUL", "surrogate", "long"]
)
def test_a_value_that_no_program_could_be_given_is_refused(value):
    with pytest.raises(ValueError, match=r"^x (holds a NUL|is over 120,000 bytes)"):
        compile_template("ls {x}", ["x"]).check({"x": value})


def test_the_approval_shows_the_template_and_each_value_on_its_own_line():
    shown = compile_template("cp {a} {b}", ["a", "b"]).show({"b": "", "a": 'x"\n{b} = "y'})
    assert shown == 'cp {a} {b}\n\n{a} = "x\\"\\n{b} = \\"y"\n{b} = ""'


TOKENS = [
    *("{x}", "{x}", "'", '"', "`", "$(", ")", "${", "}", "$((", "[[", "]]", "<<E", "E", "|", ";"),
    *(">", "\\", "#", "=", "-", "-c", "sh", "env", "xargs", "find", "-exec", "é"),
]


@given(st.lists(st.sampled_from([*TOKENS, " ", " ", " ", "\n"]), max_size=12).map("".join))
def test_any_text_is_either_compiled_or_rejected_with_a_reason(command):
    try:
        template = compile_template(command, ["x"])
    except ValueError as error:
        assert type(error) is ValueError
    else:
        assert template.variables["x"] in template.script
