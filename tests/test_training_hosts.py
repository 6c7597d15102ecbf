"""`fit`, `evaluate` and `predict` on two real hosts, against one device."""

import jax
import numpy as np
import optax
import pytest
from hosts import on_hosts, split_over, whole
from models import assert_close, fit, losses, mlp_loss, mlp_model, mlp_params, regression

from zarrnb import DataLoader, evaluate, load_params, predict

X, Y = regression()


def loader_of(sharding=None):
    return DataLoader((X, Y), batch_size=8, shuffle=True, lanes=2, pad=True, sharding=sharding)


def train(params, loader, **options):
    return fit(mlp_loss, params, optax.adam(0.05), loader, validation=loader, **options)


def error_of(function):
    try:
        function()
    except (OSError, ValueError) as error:
        return str(error)


def observe(folder):
    rows, me = split_over(shape=(2, 2), names=("model", "data")), jax.process_index()
    params = mlp_params()
    across_hosts = rows.update(spec=jax.P(None, "model"))
    params["linear"]["w"] = jax.device_put(np.asarray(params["linear"]["w"]), across_hosts)
    train(params, loader_of(rows), checkpoint=f"{folder}/run")
    fitted = train(params, loader_of(rows), epochs=2, checkpoint=f"{folder}/run")
    loader = loader_of(split_over())
    loaded = load_params(f"{folder}/run")

    def to_store():
        return predict(mlp_model, loaded, loader, store=f"{folder}/out.zarr")[:].tolist()

    return {
        "params": whole(fitted.params),
        "history": losses(fitted),
        "mean": evaluate(mlp_loss, fitted.params, loader),
        "predictions": [predict(mlp_model, fitted.params, loader_of(rows)).tolist(), to_store()],
        "store taken": error_of(to_store),
        "epochs": error_of(lambda: train(loaded, loader_of(rows), epochs=1 + me)),
        "saving": error_of(
            lambda: train(loaded, loader_of(rows), checkpoint=[None, f"{folder}/b"][me])
        ),
        "folder": error_of(
            lambda: train(loaded, loader_of(rows), checkpoint=[f"{folder}/c", folder][me])
        ),
    }


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    return on_hosts(2, observe, str(tmp_path_factory.mktemp("hosts")))


def test_every_host_gets_what_one_device_does(hosts):
    alone = train(mlp_params(), loader_of(), epochs=2)
    for host in hosts:
        params = jax.tree.map(np.array, host["params"], is_leaf=lambda x: isinstance(x, list))
        assert_close([params, host["history"]], [alone.params, losses(alone)])
        assert_close(host["mean"], alone.history[-1]["val_loss"])
        assert_close(np.array(host["predictions"]), np.tile(mlp_model(alone.params, (X,)), (2, 1)))


@pytest.mark.parametrize(
    ("case", "complaint"),
    [
        ("store taken", "already holds an array"),
        ("epochs", "The hosts disagree"),
        ("saving", "checkpoint is absent on host 0"),
        ("folder", "Name a new folder"),
    ],
)
def test_a_fault_on_one_host_stops_both(hosts, case, complaint):
    assert all(complaint in host[case] for host in hosts)
