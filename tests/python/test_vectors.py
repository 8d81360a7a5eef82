"""Runs that Caffe, PyTorch and ONNX recorded, replayed through the three Python interfaces."""

import numpy as np
import pytest
import torch

import numagrad

# The producers' own rounding stays within 3e-7 on this scale; the order of operations differs.
TOLERANCE = 5e-6


def floats(lists):
    return [np.array(values, np.float32) for values in lists]


def initial(vector):
    return floats(tensor["initial"] for tensor in vector["tensors"])


def assert_recorded(weights, step):
    for got, want in zip(weights, floats(step["weights"]), strict=True):
        np.testing.assert_allclose(got, want, rtol=TOLERANCE, atol=TOLERANCE)


@pytest.mark.vectors("caffe")
@pytest.mark.filterwarnings("ignore:.*momentum is not set")
def test_solver_follows_caffe(vector):
    weights = initial(vector)
    solver = numagrad.Solver(
        vector["config"]["solver_prototxt"],
        weights,
        lr_mult=[tensor["lr_mult"] for tensor in vector["tensors"]],
        decay_mult=[tensor["decay_mult"] for tensor in vector["tensors"]],
    )
    for step in vector["steps"]:
        solver.step([sum(parts) for parts in zip(*map(floats, step["gradients"]), strict=True)])
        assert_recorded(weights, step)


@pytest.mark.vectors("torch")
def test_optim_follows_pytorch(vector):
    weights, config = initial(vector), vector["config"]
    params = [torch.from_numpy(array) for array in weights]
    optimizer = getattr(numagrad.optim, vector["rule"].split(".")[-1])(params, **config["optimizer"])
    scheduler = None
    if "scheduler" in config:
        scheduler = getattr(torch.optim.lr_scheduler, config["scheduler"])(
            optimizer, **config["scheduler_args"]
        )
    for step in vector["steps"]:
        for param, gradient in zip(params, step["gradients"][0], strict=True):
            param.grad = torch.tensor(gradient, dtype=torch.float32)
        optimizer.step()
        if scheduler:
            scheduler.step()
        assert_recorded(weights, step)


@pytest.mark.vectors("onnx")
def test_ops_follow_onnx(vector):
    weights, config = initial(vector), vector["config"]
    operator = vector["rule"].lower()
    state = [[np.zeros_like(array) for array in weights] for _ in range(2 if operator == "adam" else 1)]
    for r, t, step in zip(config["R"], config["T"], vector["steps"], strict=True):
        gradients = floats(step["gradients"][0])
        getattr(numagrad.ops, operator)(r, t, weights, gradients, *state, **config["attributes"])
        assert_recorded(weights, step)
