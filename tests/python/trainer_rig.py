"""Runs the built trainer, for the tests that hold its files to other programs' readers."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("NUMAGRAD", ROOT / "build" / "numagrad"))

needs_trainer = pytest.mark.skipif(not PROGRAM.exists(), reason=f"{PROGRAM} is not built")


def run(folder: Path, *arguments: object, status: int = 0) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(
        [PROGRAM, *map(str, arguments)], cwd=folder, capture_output=True, text=True, check=False
    )
    assert done.returncode == status, done.stderr
    return done


def save_initial_weights(folder: Path, layers: str) -> str:
    """Returns a .caffemodel of the layers' fillers, and of BatchNorm statistics if they see any data."""
    (folder / "fill.prototxt").write_text(layers)
    (folder / "fill_solver.prototxt").write_text(
        'net: "fill.prototxt" base_lr: 0 lr_policy: "fixed" max_iter: 2 snapshot_prefix: "fill"'
    )
    run(folder, "train", "--solver", "fill_solver.prototxt", "--threads", 1)
    return "fill_iter_2.caffemodel"


def write_tiny_run(folder: Path) -> None:
    """solver.prototxt: 20 iterations of a linear classifier, displayed every 2, tested and saved every 5."""
    random = np.random.default_rng(0)
    samples = random.normal(size=(40, 4)).astype(np.float32)
    np.save(folder / "x.npy", samples)
    np.save(folder / "y.npy", samples[:, :3].argmax(axis=1))
    (folder / "net.prototxt").write_text("""
        layer { name: "data" type: "Data" top: "data" top: "label"
                data_param { backend: NPY source: "x.npy" label_source: "y.npy" batch_size: 8 } }
        layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
                inner_product_param { num_output: 3 } }
        layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
        layer { name: "accuracy" type: "Accuracy" bottom: "fc" bottom: "label" top: "accuracy"
                include { phase: TEST } }""")
    (folder / "solver.prototxt").write_text("""
        net: "net.prototxt" base_lr: 0.5 lr_policy: "step" stepsize: 10 gamma: 0.5 max_iter: 20 display: 2
        test_iter: 5 test_interval: 5 snapshot: 5 snapshot_prefix: "run"
        """)
