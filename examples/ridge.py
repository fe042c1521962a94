"""A plain function: ridge regression on few examples. It needs nothing from catsweep."""

import numpy as np


def train(config: dict) -> dict:
    rng = np.random.default_rng(config["seed"])
    n, features = config["examples"], 30
    x = rng.normal(size=(n + 1000, features))
    y = x @ rng.normal(size=features) + 2 * rng.normal(size=len(x))
    weights = np.linalg.solve(x[:n].T @ x[:n] + config["alpha"] * np.eye(features), x[:n].T @ y[:n])
    return {"test_mse": np.mean((x[n:] @ weights - y[n:]) ** 2)}
