"""Fine-tune a pretrained ResNet-18 on a folder of images, with one subfolder for each class.

    python examples/finetune.py photos/

It uses the real timm and torchvision, and no PyTorch: docs/packages.md has the two lines that
install them. The weights (47 MB) come from the Hugging Face hub.
"""

import argparse
import sys
from pathlib import Path

from tqdm import tqdm

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tinygrad_like.utils.data import DataLoader, Subset


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="such as photos/cat/1.jpg and photos/dog/2.jpg")
    parser.add_argument("--model", default="resnet18.a1_in1k", help="a name that timm knows")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--size", type=int, default=160, help="the side of an image, in pixels")
    parser.add_argument("--rate", type=float, default=1e-3)
    parser.add_argument("--workers", type=int, default=0, help="processes that load images")
    parser.add_argument("--out", type=Path, default=Path("out"))
    args = parser.parse_args()
    if min(args.epochs, args.batch - 1, args.size - 31, args.workers + 1) < 1 or not args.rate > 0:
        parser.error("needs epochs ≥ 1, batch ≥ 2, size ≥ 32, workers ≥ 0 and a rate above 0")
    return args


def loaders(args: argparse.Namespace, config: dict) -> tuple[DataLoader, DataLoader]:
    """One image in five is held out, and is neither cropped at random nor flipped."""
    from torchvision import transforms as T
    from torchvision.datasets import ImageFolder

    last = [T.ToTensor(), T.Normalize(config["mean"], config["std"])]
    varied = T.Compose([T.RandomResizedCrop(args.size, (0.5, 1)), T.RandomHorizontalFlip(), *last])
    plain = T.Compose([T.Resize(args.size), T.CenterCrop(args.size), *last])
    images = ImageFolder(args.folder, varied)
    if len(images) < 5:
        raise ValueError(f"{args.folder} has {len(images)} images, and needs 5 or more")
    order, cut = tl.randperm(len(images)).tolist(), len(images) // 5
    train, test = Subset(images, order[cut:]), Subset(ImageFolder(args.folder, plain), order[:cut])
    options = {"batch_size": min(args.batch, len(train)), "num_workers": args.workers}
    return DataLoader(train, shuffle=True, drop_last=True, **options), DataLoader(test, **options)


@tl.no_grad()
def accuracy(model: tl.nn.Module, batches: DataLoader) -> float:
    model.eval()
    right = sum((model(images).argmax(1) == labels).sum().item() for images, labels in batches)
    return right / len(batches.dataset)


def main(args: argparse.Namespace) -> None:
    tl.stand_in_for_torch()  # before anything that imports torch
    import timm
    from torchvision.datasets.folder import find_classes

    tl.manual_seed(0)
    classes, _ = find_classes(args.folder)
    model = timm.create_model(args.model, pretrained=True, num_classes=len(classes))
    train, test = loaders(args, model.pretrained_cfg)
    args.out.mkdir(parents=True, exist_ok=True)
    optimizer = tl.optim.AdamW(model.parameters(), args.rate)
    schedule = tl.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs * len(train))
    for epoch in range(1, args.epochs + 1):
        model.train()
        for images, labels in (bar := tqdm(train, f"epoch {epoch}")):
            loss = F.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            bar.set_postfix(loss=f"{loss.item():.3f}")
        print(f"epoch {epoch}: accuracy {accuracy(model, test):.3f} on held-out images")
        tl.save({"model": model.state_dict(), "classes": classes}, args.out / "finetuned.pt")
    print(f"saved {args.out / 'finetuned.pt'}, which PyTorch opens too")


if __name__ == "__main__":
    try:
        main(arguments())
    except ModuleNotFoundError as error:
        sys.exit(f"{error}: install timm and torchvision as docs/packages.md says")
    except (OSError, ValueError, RuntimeError) as error:
        sys.exit(f"finetune.py: {error}")
