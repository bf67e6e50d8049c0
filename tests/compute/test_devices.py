"""PyTorch compared with NumPy. The solver and search tests also run on both backends."""

import sys

import numpy as np
import pytest
from helpers import TENSOR_DEVICE, make_blobs, needs_torch, read_csv, write_config
from sklearn.base import clone

from klrbench import (
    ComplementaryKernelLogisticRegressionCV,
    ComplementaryKernelRidge,
    ComplementaryKernelRidgeCV,
    KernelLogisticRegression,
    KernelLogisticRegressionCV,
    LabelShiftClassifier,
)


@needs_torch
@pytest.mark.tensors
@pytest.mark.parametrize(
    "model",
    [
        KernelLogisticRegressionCV(search="adaptive"),
        LabelShiftClassifier(),
        ComplementaryKernelRidge(),
        ComplementaryKernelRidgeCV(),
        ComplementaryKernelLogisticRegressionCV([1], [0.1, 0.3]),
    ],
    ids=lambda model: type(model).__name__,
)
def test_estimator_accepts_tensors_and_matches_numpy(model):
    import torch

    X, y = make_blobs(300, 4)
    if "Complementary" in type(model).__name__:
        y = 1 - np.eye(4)[(y + np.random.default_rng(1).integers(1, 4, 300)) % 4]
    X_tensor, y_tensor = (
        torch.asarray(a, device=TENSOR_DEVICE.removeprefix("torch-")) for a in (X, y)
    )
    tensor_model = clone(model).set_params(device=TENSOR_DEVICE).fit(X_tensor, y_tensor)
    method = "predict_proba" if hasattr(model, "predict_proba") else "decision_function"
    expected = getattr(clone(model).fit(X, y), method)(X)
    # An adaptive search calibrates on early-stopped fits, and rounding can change the stopping
    # iteration by one.
    np.testing.assert_allclose(getattr(tensor_model, method)(X_tensor), expected, atol=0.02)


@needs_torch
@pytest.mark.tensors
@pytest.mark.parametrize("kind", ["label_shift", "complementary"])
def test_run_selects_same_hyperparameters_as_numpy(cli, kind):
    config = write_config(scenario={"kind": kind})
    assert cli("run", config, "--jobs", 1)[0] == 0
    expected = read_csv("results/a/repeats.csv")
    status, _, messages = cli("run", config, "--jobs", 1, "--device", TENSOR_DEVICE)
    assert status == 0
    assert "0 reused" in messages
    for row, expected_row in zip(read_csv("results/a/repeats.csv"), expected, strict=True):
        assert (row["C"], row["gamma"]) == (expected_row["C"], expected_row["gamma"])
        assert float(row["accuracy"]) == pytest.approx(float(expected_row["accuracy"]), abs=0.001)


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [("gpu", "unknown device"), pytest.param("cuda:63", "is not available", marks=needs_torch)],
)
def test_unknown_or_unavailable_device_raises_error(cli, name, expected_message):
    status, _, message = cli("run", write_config(), "--device", name)
    assert status == 2
    assert expected_message in message
    with pytest.raises(ValueError, match=expected_message):
        KernelLogisticRegression(device=name).fit(*make_blobs(20, 2))


def test_missing_pytorch_error_names_gpu_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "array_api_compat.torch", None)
    status, _, message = cli("run", write_config(), "--device", "cuda")
    assert status == 2
    assert "'gpu' extra" in message


def test_gpu_out_of_memory_is_reported_as_error_message(cli, monkeypatch):
    def raise_out_of_memory(*arguments):
        raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")

    monkeypatch.setattr("klrbench.compute.devices.Device.allocate_array", raise_out_of_memory)
    write_config()
    status, _, messages = cli("predict", "data.csv", "data.csv", "--out=p.csv")
    assert status == 1
    assert "error: the GPU ran out of memory" in messages
