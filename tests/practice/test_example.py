import subprocess
import sys
from pathlib import Path


def test_the_example_gets_better(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "watch_it_learn.py"
    printed = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True, cwd=tmp_path).stdout

    assert "scripted" in printed
    assert "1 of 4 before practice, 4 of 4 after" in printed
