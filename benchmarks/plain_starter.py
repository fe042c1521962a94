"""The 30 runs of the sweep that `catsweep init` writes, as a plain PyTorch script, for `first_table.py`."""

import itertools
import statistics

import torch
from torch import nn

EPOCHS, EVAL_EVERY, BATCH_SIZE, WIDTH, SEEDS = 40, 5, 64, 64, 5


def train(x, y, dropout, lr, seed):
    torch.manual_seed(seed)
    net = nn.Sequential(nn.Linear(8, WIDTH), nn.ReLU(), nn.Dropout(dropout), nn.Linear(WIDTH, 2))
    optimizer = torch.optim.Adam(net.parameters(), lr=lr)
    history = []
    for epoch in range(1, EPOCHS + 1):
        net.train()
        for rows in torch.randperm(500).split(BATCH_SIZE):
            loss = nn.functional.cross_entropy(net(x[rows]), y[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if epoch % EVAL_EVERY == 0:
            net.eval()
            with torch.no_grad():
                logits = net(x[500:])
                accuracy = (logits.argmax(1) == y[500:]).float().mean()
                history.append((accuracy.item(), nn.functional.cross_entropy(logits, y[500:]).item()))
    return history


torch.manual_seed(0)
x = torch.randn(1500, 8)
y = (x[:, 0] * x[:, 1] + 0.3 * torch.randn(1500) > 0).long()
results = {
    (dropout, lr): [train(x, y, dropout, lr, seed)[-1] for seed in range(SEEDS)]
    for dropout, lr in itertools.product([0.0, 0.3], [1e-3, 1e-2, 1e-1])
}
print("| dropout | lr | val_accuracy | val_loss |")
for (dropout, lr), runs in results.items():
    accuracy, loss = map(statistics.mean, zip(*runs, strict=True))
    print(f"| {dropout} | {lr} | {accuracy:.3f} | {loss:.3f} |")
