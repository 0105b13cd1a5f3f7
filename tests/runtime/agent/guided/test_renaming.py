import pytest
from anyio import to_thread

from tui.runtime.agent.guided.project import Project
from tui.runtime.agent.guided.renaming import Unsafe, plan

FILES = {
    "fees.py": '__all__ = ["get"]\nFLOOR = 1\ndef get(user_id):\n    return {"user_id": user_id}\n',
    "use.py": "import os\nimport fees\n\nfees.get(fees.FLOOR)\nos.environ.get('A')\n",
    "box.py": "class Box:\n    def pop(self):\n        pass\n",
    "schema.sql": "select user_id from t;\n",
}


@pytest.fixture
def renamed(project, workspace):
    for name, text in FILES.items():
        (project / name).write_text(text)

    async def run(old, new, request=""):
        changes, left = await to_thread.run_sync(plan, old, new, request, Project(workspace, None))
        return {path: after for path, _, after in changes}, left

    return run


async def test_a_function_is_renamed_in_its_users_but_not_on_other_objects(renamed):
    texts, left = await renamed("get", "load")
    assert texts["fees.py"] == FILES["fees.py"].replace("get", "load")
    assert (texts["use.py"], left) == (FILES["use.py"].replace("fees.get", "fees.load"), ["use.py"])


async def test_a_constant_is_renamed_beyond_the_file_that_is_named(renamed):
    texts, left = await renamed("FLOOR", "LEAST", "in fees.py")
    assert (set(texts), left) == ({"fees.py", "use.py"}, [])


async def test_a_parameter_is_renamed_only_in_its_files_code(renamed):
    texts, _ = await renamed("user_id", "uid", "in fees.py")
    assert texts == {
        "fees.py": FILES["fees.py"].replace("(user_id", "(uid").replace(" user_id", " uid")
    }


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [("get", "FLOOR", "already defines"), ("get", "class", "syntax"), ("pop", "take", "apart")],
)
async def test_a_rename_that_would_break_the_code_is_refused(renamed, old, new, reason):
    with pytest.raises(Unsafe, match=reason):
        await renamed(old, new)


@pytest.mark.parametrize(
    "files",
    [
        {
            "out.c": '#include "api.h"\nvoid emit(int n) {\n}\n',
            "api.h": "void emit(int n);\n",
            "main.c": '#include "api.h"\nint main(void) {\n    emit(1);\n}\n',
        },
        {"out.go": "func emit() {\n}\n", "main.go": "func main() {\n\temit()\n}\n"},
    ],
)
async def test_a_function_is_renamed_where_it_is_used_without_an_import(renamed, project, files):
    others = {"bus.go": "func f() {\n\tbus.emit()\n}\n", "other.py": "emit(1)\n"}
    for name, text in (files | others).items():
        (project / name).write_text(text)
    texts, left = await renamed("emit", "send")
    assert texts == {name: text.replace("emit", "send") for name, text in files.items()}
    assert set(left) == set(others)
