"""The encoders behind the checkpoint writer, against the definitions of the formats."""

import numpy as np

from tests.oracle import formats


def test_e2m1_ties_go_to_the_even_code_and_large_values_saturate():
    values = np.array([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 100])
    rounded = formats.E2M1[formats.nearest_code(values, formats.E2M1, 8)]
    assert rounded.tolist() == [0, 1, 1, 2, 2, 4, 4, 6]


def test_e4m3_has_its_landmarks():
    assert formats.E4M3[[0x01, 0x38, 0x7E]].tolist() == [2**-9, 1, 448]


def test_nvfp4_puts_the_even_column_in_the_low_nibble():
    weights = np.array([[6, -0.5] + [0] * 14], dtype=np.float32) * 448
    codes, scales, gain, _ = formats.quantised_nvfp4("m", weights).make()
    assert (codes[0], scales[0], gain) == (0x97, 0x7E, 1)
