"""The results of a race as bars: how many times as fast as PyTorch eager each engine is."""

import matplotlib.pyplot as plt

STYLES = {
    "tl": ("tinygrad_like, as written", "#d1495b"),
    "tl.compile": ("with tl.compile", "#eda4ad"),
    "jax.jit": ("jax.jit", "#30638e"),
    "torch.compile": ("torch.compile", "#7fa6c4"),
    "torch": ("PyTorch eager", "#b9bec4"),
}


def draw(results, path):
    """Each workload has its own scale, on which the fastest engine's bar is full."""
    plt.rcParams.update({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "race"})
    size = (1.35 * len(results) + 0.4, 3)
    figure, panels = plt.subplots(
        1, len(results), figsize=size, squeeze=False, layout="constrained"
    )
    bars = {}
    for panel, (name, own) in zip(panels[0], results.items(), strict=True):
        engines = [engine for engine in STYLES if engine in own]
        if not engines:
            continue
        reference = own["torch" if "torch" in own else engines[-1]]["us"]
        for place, engine in enumerate(engines):
            (label, colour), speed = STYLES[engine], reference / own[engine]["us"]
            bars[label] = panel.bar(place, speed, 0.9, color=colour)
            text = f"{speed:.0f}" if speed >= 9.95 else f"{speed:.1f}"
            panel.bar_label(bars[label], [text], fontweight="bold" if place == 0 else "normal")
        panel.set(xticks=[], yticks=[], xlabel=name)
        panel.margins(y=0.12)
        panel.spines[["left", "top", "right"]].set_visible(False)
    figure.suptitle("Training steps a second, relative to PyTorch eager", fontweight="bold")
    figure.legend(bars.values(), bars, loc="outside lower center", ncols=len(bars), frameon=False)
    figure.savefig(path, metadata={"Date": None} if str(path).endswith(".svg") else None)
