"""Train a small GPT to continue any text file, one character at a time.

Run the same command again, after Ctrl-C or with more --steps, and it resumes from its checkpoint.
"""

import argparse
import hashlib
import sys
import unicodedata
from pathlib import Path

from tqdm import tqdm

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tinygrad_like import nn

HEADS, BATCH, WARM_UP, SAVE_EVERY = 4, 16, 100, 250


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        batch, time, width = x.shape
        parts = self.qkv(self.norm(x)).split(width, dim=2)
        q, k, v = (part.reshape(batch, time, HEADS, -1).transpose(1, 2) for part in parts)
        heads = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(heads.transpose(1, 2).reshape(batch, time, width))
        return x + self.mlp(x)


class Gpt(nn.Module):
    """Character numbers (batch, time) to scores for the next character (batch, time, letters)."""

    def __init__(self, letters, context, width, layers):
        super().__init__()
        self.context = context
        self.letter, self.place = nn.Embedding(letters, width), nn.Embedding(context, width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(layers)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, letters))
        for table in self.letter, self.place:
            nn.init.normal_(table.weight, std=0.1)

    def forward(self, x):
        return self.head(self.blocks(self.letter(x) + self.place(tl.arange(x.shape[1]))))

    @tl.no_grad()
    def continued(self, numbers, count):
        numbers = list(numbers)
        for _ in range(count):
            scores = self(tl.tensor([numbers[-self.context :]]))[0, -1]
            numbers.append(tl.multinomial(F.softmax(scores / 0.8, dim=0), 1).item())
        return numbers


def read_text(path, encoding):
    advice = "name its encoding, as in --encoding utf-16 or --encoding cp1252"
    try:
        text = path.read_text(encoding)
    except UnicodeError as error:
        raise ValueError(f"{path} is not {encoding} text ({error}); {advice}") from None
    if "\0" in text:
        raise ValueError(f"{path} has zero bytes, so it is not {encoding} text; {advice}")
    if len(text) < 2:
        raise ValueError(f"{path} has {len(text)} characters, and training needs at least 2")
    return unicodedata.normalize("NFC", text)  # é is one letter, however it was typed


def train(model, data, run, args):
    """Train up to `args.steps`, from the checkpoint if there is one. `run` says what it is of."""
    optimizer = tl.optim.AdamW(model.parameters(), lr=3e-3, betas=(0.9, 0.99))
    # Up in a line, then down as 1/√step: no part of it depends on where the run will end.
    schedule = tl.optim.lr_scheduler.LambdaLR(
        optimizer, lambda n: min((n + 1) / WARM_UP, (WARM_UP / (n + 1)) ** 0.5)
    )
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule}
    path = args.out / "char_gpt.safetensors"
    if path.exists():
        saved = tl.load(path)
        if not isinstance(saved, dict) or saved.get("run") != run:
            raise ValueError(f"{path} is of another text or model size; choose another --out")
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        tl.set_rng_state(saved["random"])
        print(f"resuming from step {schedule.last_epoch}")

    def step(windows):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        return loss

    # Either way, the last bits do not depend on the step at which this process began.
    step = tl.eager(step) if args.eager else tl.compile(step)
    done, losses = schedule.last_epoch, []
    for n in tqdm(range(done + 1, args.steps + 1), initial=done, total=args.steps, unit="step"):
        starts = tl.randint(len(data) - model.context, (BATCH, 1))
        losses.append(step(data[starts + tl.arange(model.context + 1)]).item())
        if n % SAVE_EVERY == 0 or n == args.steps:
            states = {name: part.state_dict() for name, part in parts.items()}
            tl.save({"run": run, "random": tl.get_rng_state(), **states}, path)
            tqdm.write(f"step {n} loss {sum(losses) / len(losses):.3f}")
            losses.clear()


def main(args):
    text = read_text(args.text, args.encoding)
    args.out.mkdir(parents=True, exist_ok=True)
    letters = sorted(set(text))
    number = {letter: n for n, letter in enumerate(letters)}
    data = tl.tensor([number[letter] for letter in text])
    sizes = len(letters), min(args.context, len(text) - 1), args.width, args.layers
    tl.manual_seed(args.seed)
    model = Gpt(*sizes)
    run = {"text": hashlib.sha256(text.encode()).hexdigest(), "letters": letters, "sizes": sizes}
    train(model, data, run, args)
    print("".join(letters[n] for n in model.continued(data[:1].tolist(), args.sample)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="the file to learn from")
    parser.add_argument("--encoding", default="utf-8-sig", help="of that file (default: UTF-8)")
    parser.add_argument("--steps", type=int, default=1000, help="in all, earlier runs included")
    parser.add_argument("--context", type=int, default=64, help="characters that the model sees")
    parser.add_argument("--width", type=int, default=96, help=f"a multiple of {HEADS}")
    parser.add_argument("--layers", type=int, default=3)
    parser.add_argument("--sample", type=int, default=400, help="characters to write at the end")
    parser.add_argument("--eager", action="store_true", help="train with NumPy alone")
    parser.add_argument("--out", type=Path, default="out", help="the folder for the checkpoint")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if min(arguments.context, arguments.width, arguments.layers) < 1 or arguments.width % HEADS:
        sys.exit(f"error: sizes need to be positive, and --width a multiple of {HEADS}")
    if min(arguments.steps, arguments.sample) < 0:
        sys.exit("error: --steps and --sample need to be at least 0")
    sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack the text's letters
    try:
        main(arguments)
    except (OSError, ValueError, LookupError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("stopped; the same command resumes from the last checkpoint")
