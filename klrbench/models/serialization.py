"""Conversion of the models' components to and from their stored form.

The string keys are the format of model files and of cached models. They are independent of the
names of the Python fields, and changing one requires a new format version.
"""

import numpy as np
from scipy.sparse import csr_array

from klrbench.compute.arrays import FloatArray, IntArray
from klrbench.io.archive import State
from klrbench.kernel.calibration import Calibration
from klrbench.kernel.feature_transform import FeatureTransform
from klrbench.models.base import SearchSummary
from klrbench.models.encoding import FeatureEncoder
from klrbench.models.forest import NO_CATEGORY, WORD_BITS, Forest, pack_category_lists
from klrbench.models.raw_scores import ScoreNormalizer
from klrbench.models.trees import TreePreprocessor

# A forest's category sets are stored as a boolean mask up to this width, and otherwise as lists.
MAX_CATEGORY_MASK_WIDTH = 160

# Encoded rows are stored densely if a larger fraction of the values exceeds its column's minimum.
MAX_SPARSE_DENSITY = 0.1


def serialize_search(search: SearchSummary) -> State:
    return {
        "kind": search.kind,
        "choice": search.choice,
        "cells": search.trials,
        "converged": search.converged,
        "on_part": search.on_subsample,
        "calibrated": search.calibrated,
    }


def deserialize_search(state: State) -> SearchSummary:
    return SearchSummary(
        kind=state["kind"],
        choice=state["choice"],
        trials=state["cells"],
        converged=state["converged"],
        on_subsample=state["on_part"],
        calibrated=state["calibrated"],
    )


def serialize_calibration(calibration: Calibration) -> State:
    return {"factor": calibration.factor, "bias": calibration.bias, "loss": calibration.loss}


def deserialize_calibration(state: State) -> Calibration:
    return Calibration(factor=state["factor"], bias=state["bias"], loss=state["loss"])


def serialize_coef(coef: FloatArray | csr_array) -> FloatArray | State:
    if not isinstance(coef, csr_array):
        return coef
    return {"data": coef.data, "indices": coef.indices, "indptr": coef.indptr, "shape": coef.shape}


def deserialize_coef(state: FloatArray | State) -> FloatArray | csr_array:
    """Return the coefficients. Raise `ValueError` if a sparse index is out of range."""
    if not isinstance(state, dict):
        return state
    coef = csr_array((state["data"], state["indices"], state["indptr"]), tuple(state["shape"]))
    # SciPy's compiled routines do not check the indices.
    coef.check_format(full_check=True)
    return coef


def serialize_rows(rows: FloatArray) -> FloatArray | State:
    """Return encoded `rows`, as column minima and sparse exceptions if they are mostly one-hot."""
    minima = rows.min(axis=0)
    is_exception = rows != minima
    if is_exception.mean() > MAX_SPARSE_DENSITY:
        return rows
    exceptions = csr_array((rows[is_exception], is_exception.nonzero()), rows.shape)
    return {"minima": minima, "exceptions": serialize_coef(exceptions)}


def deserialize_rows(state: FloatArray | State) -> FloatArray:
    if not isinstance(state, dict):
        return state
    exceptions = csr_array(deserialize_coef(state["exceptions"])).tocoo()
    rows = np.tile(state["minima"], (exceptions.shape[0], 1))
    rows[exceptions.coords] = exceptions.data
    return rows


def serialize_encoding(encoder: FeatureEncoder | None) -> State | None:
    if encoder is None:
        return None
    state: State = {
        "source": encoder.input_column,
        "code": encoder.code,
        "mean": encoder.mean,
        "factor": encoder.factor,
    }
    if not encoder.is_centred:
        state |= {"is_centred": False, "is_normalized": encoder.is_normalized}
    return state


def deserialize_encoding(state: State | None) -> FeatureEncoder | None:
    if state is None:
        return None
    return FeatureEncoder(
        input_column=state["source"],
        code=state["code"],
        mean=state["mean"],
        factor=state["factor"],
        is_centred=state.get("is_centred", True),
        is_normalized=state.get("is_normalized", False),
    )


def serialize_feature_map(feature_map: FeatureTransform) -> State:
    return {
        "is_warped": feature_map.is_warped,
        "centre": feature_map.centre,
        "width": feature_map.width,
        "scale": feature_map.scale,
        "mixing": feature_map.mixing,
    }


def deserialize_feature_map(state: State) -> FeatureTransform:
    return FeatureTransform(
        is_warped=state["is_warped"],
        centre=state["centre"],
        width=state["width"],
        scale=state["scale"],
        mixing=state["mixing"],
    )


def serialize_normalizer(normalizer: ScoreNormalizer) -> State:
    return {"floor": normalizer.min_score, "scale": normalizer.scale}


def deserialize_normalizer(state: State) -> ScoreNormalizer:
    return ScoreNormalizer(min_score=state["floor"], scale=state["scale"])


def serialize_tree_input(tree_input: TreePreprocessor) -> State:
    return {"used": tree_input.used_columns, "filler": tree_input.fill_values}


def deserialize_tree_input(state: State) -> TreePreprocessor:
    return TreePreprocessor(used_columns=state["used"], fill_values=state["filler"])


def serialize_forest(forest: Forest) -> State:
    return {
        "column": forest.column,
        "threshold": forest.threshold,
        "gap_goes_left": forest.missing_goes_left,
        **_serialize_left_categories(forest.left_categories),
        "question": forest.split_condition,
        "split_leaf": forest.split_leaf,
        "values": forest.leaf_values,
        "n_outputs": forest.output_count,
    }


def deserialize_forest(state: State) -> Forest:
    return Forest(
        column=state["column"],
        threshold=state["threshold"],
        missing_goes_left=state["gap_goes_left"],
        left_categories=_deserialize_left_categories(state),
        split_condition=state["question"],
        split_leaf=state["split_leaf"],
        leaf_values=state["values"],
        output_count=state["n_outputs"],
    )


def _serialize_left_categories(left_categories: IntArray) -> State:
    # The mask consists of whole words, of which the last is empty.
    width = WORD_BITS * (left_categories.max(initial=NO_CATEGORY) // WORD_BITS + 2)
    if width > MAX_CATEGORY_MASK_WIDTH:
        return {"left_categories": left_categories}
    mask = np.zeros((len(left_categories), width), bool)
    np.put_along_axis(mask, left_categories, left_categories != NO_CATEGORY, axis=1)
    return {"goes_left": mask}


def _deserialize_left_categories(state: State) -> IntArray:
    if "left_categories" in state:
        return np.asarray(state["left_categories"])
    conditions, codes = np.nonzero(state["goes_left"])
    return pack_category_lists(conditions, codes, len(state["goes_left"]))
