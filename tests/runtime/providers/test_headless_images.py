"""An image named in a `-p` prompt, through the installed program."""

import pytest
from PIL import Image as Pillow

from tests.support.program import run_koda


@pytest.mark.parametrize(("name", "sees"), [("scripted", True), ("deepseek-v4-pro", False)])
def test_the_model_gets_the_image_or_the_user_is_told(name, sees, project, server):
    Pillow.new("RGB", (3000, 30), "red").save(project / "shot.png")
    done = run_koda(project, "--base-url", server.url, "-m", name, "-p", "Explain @shot.png")
    assert (done.returncode, done.stdout) == (0, "Done.\n")
    assert ("data:image/png" in str(server.requests[0].body)) == sees
    assert ("can't see images" in done.stderr) != sees
    assert "shrunk to 2000×20" in server.requests[0].user_texts[-1]
