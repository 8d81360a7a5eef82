"""Other programs must find the trained weights in our snapshots."""

import numpy as np
import pytest

from trainer_rig import needs_trainer, run

pytestmark = needs_trainer

# The trainer fuses all of these after the convolution.
BODY = """
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
        convolution_param { num_output: 3 kernel_size: 3 pad: 1 weight_filler { type: "xavier" } } }
layer { name: "norm" type: "BatchNorm" bottom: "conv" top: "conv" }
layer { name: "scale" type: "Scale" bottom: "conv" top: "conv" scale_param { bias_term: true } }
layer { name: "sum" type: "Eltwise" bottom: "conv" bottom: "data" top: "sum" }
layer { name: "relu" type: "ReLU" bottom: "sum" top: "sum" }
layer { name: "fc" type: "InnerProduct" bottom: "sum" top: "fc"
        inner_product_param { num_output: 4 weight_filler { type: "xavier" } } }"""
SHAPE = "shape { dim: 2 dim: 3 dim: 5 dim: 6 }"
SAMPLES = np.random.default_rng(0).normal(size=(2, 3, 5, 6)).astype(np.float32)


@pytest.fixture
def trained(tmp_path):
    data = f"""layer {{ name: "data" type: "DummyData" top: "data" top: "label" dummy_data_param {{
        {SHAPE} shape {{ dim: 2 }} data_filler {{ type: "gaussian" }} data_filler {{}} }} }}"""
    loss = 'layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }'
    (tmp_path / "net.prototxt").write_text(data + BODY + loss)
    (tmp_path / "run.prototxt").write_text('net: "net.prototxt" base_lr: 0.01 momentum: 0.9 max_iter: 5')
    run(tmp_path, "train", "--solver", "run.prototxt", "--domains", 2)
    source = f'layer {{ name: "data" type: "Input" top: "data" input_param {{ {SHAPE} }} }}'
    (tmp_path / "deploy.prototxt").write_text(source + BODY)
    np.save(tmp_path / "x.npy", SAMPLES)
    weights = "run_iter_5.safetensors"
    run(tmp_path, "predict", "--model", "deploy.prototxt", "--weights", weights, "x.npy", "--output", "y.npy")
    return tmp_path


def test_opencv_predicts_the_same_from_our_caffemodel(trained):
    cv2 = pytest.importorskip("cv2")
    net = cv2.dnn.readNetFromCaffe(str(trained / "deploy.prototxt"), str(trained / "run_iter_5.caffemodel"))
    net.setInput(SAMPLES)
    np.testing.assert_allclose(net.forward(), np.load(trained / "y.npy"), atol=1e-5)  # Sums of 90 floats.


def test_the_safetensors_package_gives_the_weights_that_predict_uses(trained):
    blobs = pytest.importorskip("safetensors.numpy").load_file(trained / "run_iter_5.safetensors")
    padded = np.pad(SAMPLES, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
    x = np.einsum("nchwij,ocij->nhwo", windows, blobs["conv/0"]) + blobs["conv/1"]
    mean, variance = blobs["norm/0"] / blobs["norm/2"], blobs["norm/1"] / blobs["norm/2"]
    x = (x - mean) / np.sqrt(variance + 1e-5) * blobs["scale/0"] + blobs["scale/1"]
    x = np.maximum(x.transpose(0, 3, 1, 2) + SAMPLES, 0).reshape(2, -1)
    np.testing.assert_allclose(x @ blobs["fc/0"].T + blobs["fc/1"], np.load(trained / "y.npy"), atol=1e-5)
    assert blobs["fc/0/history"].shape == (4, 90)
