"""A run that takes no time, which leaves only the cost of orchestrating it."""


def train(config: dict[str, float]) -> dict[str, float]:
    return {"train_loss": config["x"] / 1000 + config["seed"]}
