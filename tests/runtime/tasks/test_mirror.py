import psutil
import pytest

from tui.runtime.tasks.mirror import linking


@pytest.fixture
def source(tmp_path):
    (folder := tmp_path / "source" / "odd\nname é").mkdir(parents=True)
    (folder / "index.js").write_text("1")
    return folder


def test_a_folder_of_any_name_is_linked_by_the_end_of_the_block(source, tmp_path):
    with linking(str(source.parent), str(tmp_path / "copy")) as link:
        link(str(source), str(tmp_path / "copy" / source.name))
    assert (source / "index.js").samefile(tmp_path / "copy" / source.name / "index.js")


def test_a_failure_in_the_process_is_raised_with_its_cause(source, tmp_path):
    (tmp_path / "copy").touch()
    copy = str(tmp_path / "copy")
    with pytest.raises(OSError, match="Not a directory"), linking(str(source), copy) as link:
        link(str(source), f"{copy}/packages")


def test_a_process_that_is_killed_is_not_taken_to_have_finished(source, tmp_path):
    copy = str(tmp_path / "copy")
    with pytest.raises(OSError, match="ended early"), linking(str(source), copy) as link:
        (child,) = (one for one in psutil.Process().children() if copy in one.cmdline())
        child.suspend()
        link(str(source), copy)
        child.kill()
