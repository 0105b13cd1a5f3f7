from tests.support.files import UndoRig, file_size_limit, plant


async def test_a_rewind_is_called_off_by_dismissing_its_only_question(workspace, project):
    rig = UndoRig(workspace, attended=True)
    await rig.turn("echo new > a")
    rig.answers = [None, "y"]
    assert not await rig.undo.rewind(1)
    assert await rig.undo.rewind(1) and not (project / "a").exists()


async def test_a_rewind_that_could_not_restore_a_file_has_failed(workspace, project):
    plant(project, {"a": "x" * 2**21})
    rig = UndoRig(workspace)
    await rig.turn("rm a")
    with file_size_limit(2**20):
        assert not await rig.undo.rewind(1)
    assert await rig.undo.rewind(1) and (project / "a").exists()


async def test_a_dismissed_question_comes_again_though_other_files_were_restored(
    workspace, project
):
    plant(project, {"deleted": "x"})
    rig = UndoRig(workspace, attended=True)
    await rig.turn("rm deleted; echo new > made")
    rig.answers = [None, "y"]
    assert not await rig.undo.rewind(1)
    assert sorted(path.name for path in project.iterdir()) == ["deleted", "made"]
    assert await rig.undo.rewind(1)
    assert [path.name for path in project.iterdir()] == ["deleted"]
