import json
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
VECTORS = Path(os.environ.get("NUMAGRAD_SHARED_DIR", ROOT.parent / "shared")) / "vectors"


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Runs a test marked vectors(prefix) on each recorded run of that producer, as its `vector`."""
    marker = metafunc.definition.get_closest_marker("vectors")
    if marker is None:
        return
    paths = sorted(VECTORS.glob(f"{marker.args[0]}_*.json"))
    runs = [pytest.param(json.loads(path.read_text()), id=path.stem) for path in paths]
    absent = pytest.param(None, marks=pytest.mark.skip(reason=f"{VECTORS} is absent"))
    metafunc.parametrize("vector", runs or [absent])
