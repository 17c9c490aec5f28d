"""Inference of pretrained models through timm and transformers, unedited, beside PyTorch.

    python examples/benchmarks/pretrained.py [WORKLOAD ...]

It needs PyTorch and those packages, and downloads the models. Each side runs in a process of its
own, and they take turns. A time is the better round's median, after some seconds of warming up.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import time

SENTENCE = "A small library can still run the models that people have already trained and shared."


def resnet18(torch, batch):
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    images = torch.arange(batch * 3 * 224 * 224).sin().view(batch, 3, 224, 224)
    return lambda: model(images).max().item()


def minilm(torch, batch):
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    model, tokenizer = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    texts = [SENTENCE[: len(SENTENCE) - 3 * n] for n in range(batch)]
    tokens = tokenizer(texts, padding=True, return_tensors="pt")
    return lambda: model(**tokens).last_hidden_state.mean(1).max().item()


def distilgpt2(torch, tokens):
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    prompt, options = torch.tensor([[464, 2746, 318]]), {"do_sample": False, "pad_token_id": 0}
    return lambda: model.generate(prompt, max_new_tokens=tokens, **options).sum().item()


WORKLOADS = {
    "resnet18, 1 image": (resnet18, 1),
    "resnet18, 8 images": (resnet18, 8),
    "minilm, 1 sentence": (minilm, 1),
    "minilm, 16 sentences": (minilm, 16),
    "distilgpt2, 40 tokens": (distilgpt2, 40),
}


def times_within(seconds, call):
    end, times = time.perf_counter() + seconds, []
    while (start := time.perf_counter()) < end:
        call()
        times.append(time.perf_counter() - start)
    return times


def measure(name, seconds):
    """In the child process."""
    import torch

    with contextlib.suppress(NotImplementedError):  # a CUDA torchvision beside a CPU PyTorch
        for op in ("nms", "qnms") if torch.version.cuda is None else ():
            schema = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
            torch.library.define(f"torchvision::{op}", schema)
    build, size = WORKLOADS[name]
    call = build(torch, size)
    with torch.inference_mode():
        times_within(2 * seconds, call)
        print(json.dumps([statistics.median(times_within(seconds, call)), call()]))


def run(runner, name, seconds):
    command = [sys.executable, *runner, __file__, "--child", "--seconds", str(seconds), name]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=[""], help="how their names begin")
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        return measure(args.workloads[0], args.seconds)
    print("| workload | PyTorch, ms | ours, ms | speed-up | result: PyTorch's, ours |")
    print("|---|--:|--:|--:|--:|")
    for name in (name for name in WORKLOADS if name.startswith(tuple(args.workloads))):
        sides = [[], ["-m", "tinygrad_like"]]
        rounds = [[run(side, name, args.seconds) for side in sides] for _ in range(args.rounds)]
        (theirs, expected), (ours, result) = map(min, zip(*rounds, strict=True))
        times = f"{theirs * 1e3:.1f} | {ours * 1e3:.1f} | **{theirs / ours:.1f}×**"
        print(f"| {name} | {times} | {expected:.6g}, {result:.6g} |", flush=True)
    return None


if __name__ == "__main__":
    main()
