"""Fit a predator-prey model through 40 Runge-Kutta steps: thousands of tiny operations."""

import torch


def slope(state, rates):
    prey, hunters = state[0], state[1]
    return torch.stack(
        [prey * (rates[0] - rates[1] * hunters), hunters * (rates[2] * prey - rates[3])]
    )


def path(rates, h=0.1):
    states = [torch.tensor([1.0, 0.5], dtype=torch.float64)]
    for _ in range(40):
        y = states[-1]
        a = slope(y, rates)
        b = slope(y + h / 2 * a, rates)
        c = slope(y + h / 2 * b, rates)
        d = slope(y + h * c, rates)
        states.append(y + h / 6 * (a + 2 * b + 2 * c + d))
    return torch.stack(states)


seen = path(torch.tensor([1.2, 0.8, 0.6, 0.9], dtype=torch.float64))
logs = torch.zeros(4, dtype=torch.float64, requires_grad=True)
optimizer = torch.optim.Adam([logs], 0.02)
best = float("inf")

for _ in range(500):
    optimizer.zero_grad()
    loss = ((path(logs.exp()) - seen) ** 2).mean()
    if not torch.isfinite(loss):
        raise SystemExit("diverged")
    loss.backward()
    optimizer.step()
    best = min(best, loss.item())
print("error", best)
