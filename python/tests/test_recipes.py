"""The manual's recipes, as they stand there. Each is a program of its own, which knows the package only as an installed one."""

import os
import re
import subprocess
import sys
from pathlib import Path

import rdmafs

REPOSITORY = Path(__file__).parents[2]
LIBRARIES = "pandas", "polars", "duckdb", "dask", "pyarrow", "xarray", "h5py", "datasets", "DataLoader", "torch.distributed.checkpoint"
# pyarrow can hang while Python ends. The package makes that rare, which is not enough for a test.
# So a recipe that has loaded it stops short of that, after its threads have ended and every other atexit function has run.
START = "import atexit, os, sys; passed = False; atexit.register(lambda: passed and 'pyarrow' in sys.modules and os._exit(0))\n"
END = "passed = True"


def test_recipes(source: str, tmp_path: Path) -> None:
    recipes = re.findall(r"^```python\n(.*?)^```", (REPOSITORY / "docs/python.md").read_text(), re.DOTALL | re.MULTILINE)
    assert [library for library in LIBRARIES if not any(library in recipe for recipe in recipes)] == []
    assert "import rdmafs" not in recipes[0], "the first shows that the entry point is enough"

    (tmp_path / "config/rdmafs").mkdir(parents=True)
    (tmp_path / "config/rdmafs/data.conf").write_text(f"SOURCE={source}\nOPTIONS={os.environ['TEST_OPTIONS']}\n")
    entry_points = re.search(r'fsspec.specs"\]\n(.*?)\n\n', (REPOSITORY / "python/pyproject.toml").read_text(), re.DOTALL)
    assert entry_points
    (installed := tmp_path / "site/rdmafs-0.dist-info").mkdir(parents=True)
    (installed / "METADATA").write_text("Name: rdmafs\nVersion: 0\n")
    (installed / "entry_points.txt").write_text("[fsspec.specs]\n" + entry_points[1].replace('"', ""))
    environment = os.environ | {
        "XDG_CONFIG_HOME": str(tmp_path / "config"), "PYTHONPATH": f"{installed.parent}:{Path(rdmafs.__file__).parents[1]}",
        "HF_HOME": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    }  # fmt: skip

    (work := tmp_path / "work").mkdir()
    for recipe in recipes:
        ended = subprocess.run([sys.executable, "-c", START + recipe + END], cwd=work, env=environment, capture_output=True, text=True, timeout=300, check=False)
        assert ended.returncode == 0, recipe + ended.stderr
        assert not os.listdir(work), "it has taken the URL for a local path:\n" + recipe
