"""Averaged models and their schedule, beside PyTorch's."""

import numpy as np
import pytest

import tinygrad_like as tl
from tests.nn.beside import normal, twin_modules

AVERAGES = {
    "equal": lambda swa: {},
    "buffers": lambda swa: {"avg_fn": swa.get_ema_avg_fn(0.7), "use_buffers": True},
    "in place": lambda swa: {"multi_avg_fn": swa.get_ema_multi_avg_fn(0.6)},
}


@pytest.mark.parametrize(("epochs", "strategy"), [(3, "cos"), (4, "linear"), (0, "cos")])
@pytest.mark.parametrize("name", AVERAGES)
def test_training_with_an_average(torch, name, epochs, strategy):
    def run(library, model):
        swa, optimizer = library.optim.swa_utils, library.optim.SGD(model.parameters(), 0.3)
        average = swa.AveragedModel(model, **AVERAGES[name](swa))
        schedule = swa.SWALR(optimizer, 0.05, epochs, strategy)
        batches = [library.tensor(normal(4, 3, seed=n)) for n in range(6)]
        for x in batches:
            model(x).sin().sum().backward()
            optimizer.step()
            schedule.step()
            average.update_parameters(model)
        before = {f"{key} before": x.numpy().copy() for key, x in average.state_dict().items()}
        swa.update_bn([(x, None) for x in batches], average)
        return before | {key: x.numpy() for key, x in average.state_dict().items()}

    def make(library):
        return library.nn.Sequential(library.nn.Linear(3, 2), library.nn.BatchNorm1d(2))

    ours, theirs = map(run, (tl, torch), twin_modules(torch, make, np.float64))
    assert list(ours) == list(theirs)
    for key in ours:
        np.testing.assert_allclose(ours[key], theirs[key], 1e-6, 1e-9, err_msg=key)
