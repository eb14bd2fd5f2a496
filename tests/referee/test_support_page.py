import runpy
from pathlib import Path


def test_the_page_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "ptx_support.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["render"](), "run python docs/ptx_support.py"
