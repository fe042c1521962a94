def train(config):
    with open(config["offset"]) as file:
        offset = float(file.read())
    for epoch in range(1, 5):
        yield {"loss": float("nan") if config["x"] == 9 else offset + config["seed"] + 12 / config["x"] / epoch}
