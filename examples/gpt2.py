"""Continue a prompt with the published weights of GPT-2, from the Hugging Face hub or a folder.

Needs: pip install huggingface_hub tokenizers
"""

import argparse
import json
import sys
from pathlib import Path

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tinygrad_like import nn

FILES = ["config.json", "model.safetensors", "tokenizer.json"]


class Projection(nn.Module):
    """A linear layer whose weight is (in, out), as the published files have it."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = nn.Parameter(tl.zeros(inputs, outputs))
        self.bias = nn.Parameter(tl.zeros(outputs))

    def forward(self, x):
        return x @ self.weight + self.bias


class Block(nn.Module):
    """The names of the parts are those in the published files."""

    def __init__(self, width, heads, eps):
        super().__init__()
        self.heads = heads
        self.ln_1, self.ln_2 = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)
        self.attn = nn.ModuleDict(
            {"c_attn": Projection(width, 3 * width), "c_proj": Projection(width, width)}
        )
        self.mlp = nn.ModuleDict(
            {"c_fc": Projection(width, 4 * width), "c_proj": Projection(4 * width, width)}
        )

    def forward(self, x, visible, past):
        """x is (time, width). Also returns the keys and values so far, the next call's `past`."""
        time, width = x.shape
        parts = self.attn.c_attn(self.ln_1(x)).split(width, dim=1)
        q, k, v = (part.reshape(time, self.heads, -1).transpose(0, 1) for part in parts)
        if past is not None:
            k, v = tl.cat([past[0], k], dim=1), tl.cat([past[1], v], dim=1)
        heads = F.scaled_dot_product_attention(q, k, v, attn_mask=visible)
        x = x + self.attn.c_proj(heads.transpose(0, 1).reshape(time, width))
        return x + self.mlp.c_proj(F.gelu(self.mlp.c_fc(self.ln_2(x)), approximate="tanh")), (k, v)


class Gpt2(nn.Module):
    def __init__(self, config):
        super().__init__()
        width, heads, eps = config["n_embd"], config["n_head"], config["layer_norm_epsilon"]
        self.context, self.end_token = config["n_positions"], config["eos_token_id"]
        self.wte = nn.Embedding.from_pretrained(tl.zeros(config["vocab_size"], width))
        self.wpe = nn.Embedding.from_pretrained(tl.zeros(self.context, width))
        self.h = nn.ModuleList(Block(width, heads, eps) for _ in range(config["n_layer"]))
        self.ln_f = nn.LayerNorm(width, eps)

    def forward(self, tokens, cache=None):
        """Logits (time, vocabulary) for tokens that follow those in `cache`, and a new cache."""
        start = cache[0][0].shape[1] if cache else 0
        places = tl.arange(start + len(tokens))
        visible = places <= places[start:, None]
        x, remembered = self.wte(tokens) + self.wpe(places[start:]), []
        for n, block in enumerate(self.h):
            x, past = block(x, visible, cache[n] if cache else None)
            remembered.append(past)
        return F.linear(self.ln_f(x), self.wte.weight), remembered


def blank_model(path):
    try:
        config = json.loads(path.read_text("utf-8"))
        if (config["model_type"], config["activation_function"]) != ("gpt2", "gelu_new"):
            raise ValueError("needs model_type gpt2 and activation_function gelu_new")
        return Gpt2(config)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} does not describe a GPT-2: {error!r}") from None


def load_model(folder):
    model = blank_model(folder / "config.json")
    weights = {
        name.removeprefix("transformer."): tensor
        for name, tensor in tl.load(folder / "model.safetensors").items()
        if not name.endswith((".attn.bias", ".attn.masked_bias"))  # masks, not weights
    }
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(f"the weights in {folder} do not fit its config.json: {error}") from None
    return model


def load_tokenizer(path):
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_str(path.read_text("utf-8"))
    except Exception as error:  # the library raises no narrower type
        raise ValueError(f"{path} holds no tokenizer: {error}") from None
    # From version 1, which Python 3.10 cannot install, only a compiled tokenizer encodes.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


@tl.no_grad()
def generate(model, prompt, count, temperature):
    """Up to `count` tokens that follow the list `prompt`. Temperature 0 takes the likeliest."""
    if len(prompt) + count > model.context:
        raise ValueError(f"{len(prompt)} + {count} tokens exceed the model's {model.context}")
    tokens, cache, made = tl.tensor(prompt or [model.end_token]), None, []
    for _ in range(count):
        logits, cache = model(tokens, cache)
        best, candidates = logits[-1].topk(min(40, logits.shape[1]))
        choice = tl.multinomial(F.softmax(best / temperature, dim=0), 1) if temperature else [0]
        tokens = candidates[choice]
        if tokens.item() == model.end_token:
            break
        made.append(tokens.item())
    return made


def main(args):
    from huggingface_hub import snapshot_download

    folder = Path(args.model)
    if not folder.is_dir():
        folder = Path(snapshot_download(args.model, allow_patterns=FILES))
    tokenizer = load_tokenizer(folder / "tokenizer.json")
    prompt = tokenizer.encode(args.prompt).ids
    tl.manual_seed(args.seed)
    made = generate(load_model(folder), prompt, args.tokens, args.temperature)
    print(tokenizer.decode(prompt + made))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default="The best way to learn calculus is")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name or a folder")
    parser.add_argument("--tokens", type=int, default=40, help="how many to add")
    parser.add_argument("--temperature", type=float, default=0.8, help="0 takes the likeliest")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if not (arguments.temperature >= 0 and arguments.tokens >= 0):
        sys.exit("error: --temperature and --tokens need to be at least 0")
    try:
        main(arguments)
    except ImportError as error:
        sys.exit(f"error: {error}; pip install huggingface_hub tokenizers")
    except (OSError, ValueError) as error:
        sys.exit(f"error: {' '.join(str(error).split())}")
