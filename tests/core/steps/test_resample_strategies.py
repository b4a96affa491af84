from typing import get_args

import numpy as np
import pytest

from tfrebuild import ConfigError
from tfrebuild.core.steps.resample import balance
from tfrebuild.core.steps.resample.spec import Balance, ResampleSpec


def words_in(annotation):
    return [annotation] if isinstance(annotation, str) else [w for part in get_args(annotation) for w in words_in(part)]


def test_the_table_and_the_config_name_the_same_strategies():
    assert set(balance.STRATEGIES) == {
        *words_in(ResampleSpec.model_fields["balance"].annotation),
        *Balance.model_fields,
    }


def test_a_forgotten_row_is_an_error(monkeypatch):
    monkeypatch.delitem(balance.STRATEGIES, "temperature")
    with pytest.raises(ConfigError, match="'temperature' has no row"):
        balance.targets(np.array([1, 9]), ResampleSpec(key="label", balance={"temperature": 2}))
