import subprocess

from tests.support.program import KODA, run_koda, scripted
from tui.runtime.storage import session_file


def test_trust_sees_the_settings_even_where_an_alias_turns_them_off(project):
    (project / "koda.toml").write_text('model = "m"')
    assert 'model = "m"' in run_koda(project, "--no-project-config", "trust").stdout
    assert run_koda(project, "trust").stdout == "Already trusted.\n"


def test_undo_says_when_part_of_the_session_could_not_be_read(project, workspace, model):
    run_koda(project, *scripted(model), "-p", "Hello.")
    (path,) = session_file.folder_of(workspace).glob("*.jsonl")
    path.write_bytes(path.read_bytes() + b'{"type":"FilesCha')
    assert "Couldn't read line" in run_koda(project, "undo").stderr


def test_a_folder_that_has_been_removed_is_named_as_the_cause(project):
    script = ["sh", "-c", 'rmdir "$PWD" && exec "$0" trust', KODA]
    done = subprocess.run(script, cwd=project, capture_output=True, text=True)
    assert (done.returncode, "folder has been removed" in done.stderr) == (2, True)
