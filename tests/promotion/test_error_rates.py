"""The gate's error rates, on simulated data."""

import pytest
from calibration import gate as gate_calibration


@pytest.mark.slow
def test_false_promotion_rate_and_power():
    assert sum(gate_calibration.promoted(seed, 0, 0) for seed in range(200)) <= 2
    lift = 2 * gate_calibration.BREAK_EVEN
    assert sum(gate_calibration.promoted(seed, 0.5, lift) for seed in range(20)) >= 16
