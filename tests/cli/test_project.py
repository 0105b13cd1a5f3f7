import subprocess

from tests.support.program import KODA, run_koda


def test_trust_sees_the_settings_even_where_an_alias_turns_them_off(project):
    (project / "koda.toml").write_text('model = "m"')
    assert 'model = "m"' in run_koda(project, "--no-project-config", "trust").stdout
    assert run_koda(project, "trust").stdout == "Already trusted.\n"


def test_a_folder_that_has_been_removed_is_named_as_the_cause(project):
    script = ["sh", "-c", 'rmdir "$PWD" && exec "$0" trust', KODA]
    done = subprocess.run(script, cwd=project, capture_output=True, text=True)
    assert (done.returncode, "folder has been removed" in done.stderr) == (2, True)
