from collections import namedtuple

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal, assert_equal

from pytest_claims.runs.values import decode, encode, stack

Pair = namedtuple("Pair", "first second")


@pytest.mark.parametrize(
    "value",
    [
        1.5,
        "text",
        (1, 2.5),
        {16: True, "16": False, (1, "a"): 2, None: 3},
        {"a": {"b": Pair(1, 2)}},
    ],
)
def test_value_is_returned_unchanged(value):
    result = decode(encode(value))
    assert result == value
    assert isinstance(result, type(value))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.int8, torch.bool])
def test_tensors_keep_their_values(dtype):
    tensor = torch.tensor([0, 1.5, 3]).to(dtype)
    assert decode(encode(tensor)).tolist() == tensor.tolist()
    assert decode(encode([tensor, tensor])).shape == (2, 3)


def test_masks_survive_stacking():
    results = stack([encode(np.ma.masked_greater([1, 6], limit)) for limit in (0, 5, 9)])
    assert_array_equal(results.mask, [[True, True], [False, True], [False, False]])


def test_keys_are_matched_by_name():
    assert_equal(stack([encode({1: 0, 2: 5}), encode({2: 6, 1: 1})]), {1: [0, 1], 2: [5, 6]})


def test_different_shapes_are_kept_apart():
    histories = stack([encode({"history": np.ones(size)}) for size in (3, 5)])["history"]
    assert [len(history) for history in histories] == [3, 5]


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([{"a": 1}, {"a": 1, "b": 2}], r"result\['b'\] is present in some draws"),
        ([{"a": {"b": 1}}, {"a": 1}], r"result\['a'\] differs in type"),
        ([{"a": 1}, {"a": "diverged"}], "a string in some draws"),
        ([{"a": None}], r"result\['a'\] is None"),
        ([{object(): 1}], "has the key"),
    ],
)
def test_inconsistent_results_are_refused_by_name(results, message):
    with pytest.raises((TypeError, ValueError), match=message):
        stack([encode(result) for result in results])
