"""torchvision and timm."""

import pickle
import struct
from pathlib import Path

import numpy as np
import torch
from common import IS_PYTORCH, filled, generator, keep, picture, randn

# isort: split
import timm
import timm.optim
import torchvision
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms, tv_tensors
from torchvision.transforms import v2

image = picture()
for kit in (transforms, v2):
    steps = [
        kit.Resize(40),
        kit.CenterCrop(32),
        kit.Grayscale(3),
        kit.Pad(2),
        kit.GaussianBlur(3, 1),
    ]
    steps += [kit.RandomHorizontalFlip(1), kit.RandomRotation((20, 20)), kit.RandomEqualize(1)]
    pixels = kit.PILToTensor()(image)
    for step in steps:
        name = f"{kit.__name__} {type(step).__name__}"
        keep(f"{name} of an image", kit.PILToTensor()(step(image)))
        keep(f"{name} of floats", step(pixels / 255) if step is not steps[-1] else step(pixels))
    keep(f"{kit.__name__} hue", kit.ColorJitter(hue=(0.2, 0.2))(pixels / 255))
    for step in (
        kit.RandomResizedCrop(9),
        kit.RandAugment(),
        kit.AugMix(),
        kit.RandomCrop(9),
        kit.RandomErasing(1),
    ):
        keep(f"{kit.__name__} {type(step).__name__}", tuple(step(pixels).shape))
keep("resized bytes", v2.Resize(77)(pixels))
keep("widened bytes", v2.ToDtype(torch.int16, scale=True)(pixels))

boxes = tv_tensors.BoundingBoxes([[10.0, 10, 30, 40]], format="XYXY", canvas_size=(60, 80))
steps = [
    v2.ToImage(),
    v2.ToDtype(torch.float32, scale=True),
    v2.Resize(30),
    v2.RandomVerticalFlip(1),
]
for name, value in v2.Compose(steps)({"image": image, "boxes": boxes}).items():
    classes = [type(x).__name__ for x in (value, value.clone(), value + 1)]
    keep(f"{name} as {classes}", value)

for number in range(4):
    Path(f"folder/{number % 2}").mkdir(parents=True, exist_ok=True)
    picture().save(f"folder/{number % 2}/{number}.png")
usual = transforms.Compose([transforms.ToTensor(), transforms.Normalize([0.4], [0.3])])
images, labels = next(iter(DataLoader(datasets.ImageFolder("folder", usual), 4)))
keep("folder", images), keep("folder's labels", labels)
keep("grid", torchvision.utils.make_grid(images, normalize=True))

Path("MNIST/raw").mkdir(parents=True, exist_ok=True)
for split in ("train", "t10k"):
    digits = generator.integers(0, 256, 3 * 28 * 28, np.uint8).tobytes()
    Path(f"MNIST/raw/{split}-images-idx3-ubyte").write_bytes(
        struct.pack(">4i", 2051, 3, 28, 28) + digits
    )
    Path(f"MNIST/raw/{split}-labels-idx1-ubyte").write_bytes(
        struct.pack(">2i", 2049, 3) + b"\1\2\3"
    )
keep("a digit", type(datasets.MNIST(".")[0][0]).__name__)
for name, step in ("usual", usual), ("resized", transforms.Compose([transforms.Resize(9), usual])):
    digits, values = next(iter(DataLoader(datasets.MNIST(".", transform=step), 3)))
    keep(f"{name} digits", digits), keep(f"{name} labels", values)


class SmallCIFAR(datasets.CIFAR10):
    train_list = [["batch", None]]
    test_list, meta = [], datasets.CIFAR10.meta | {"md5": None}


Path(SmallCIFAR.base_folder).mkdir(exist_ok=True)
batch = {"data": generator.integers(0, 256, (2, 3072), np.uint8), "labels": [1, 0]}
Path(SmallCIFAR.base_folder, "batch").write_bytes(pickle.dumps(batch))
Path(SmallCIFAR.base_folder, "batches.meta").write_bytes(pickle.dumps({"label_names": ["a", "b"]}))
keep("cifar", next(iter(DataLoader(SmallCIFAR(".", transform=usual), 2)))[0])

for name in ("shufflenet_v2_x0_5", "mobilenet_v3_small", "mnasnet0_5"):
    model, trained = (models.get_model(name, num_classes=5) for _ in range(2))
    filled(trained)
    if IS_PYTORCH:
        torch.save(trained.state_dict(), f"{name}.pth")
    model.load_state_dict(
        torch.hub.load_state_dict_from_url(Path(f"{name}.pth").resolve().as_uri(), "hub")
    )
    keep(name, model.eval()(images))

for name in ("test_vit", "test_convnext", "test_efficientnet"):
    model = filled(timm.create_model(name, num_classes=2)).eval()
    optimizer = timm.optim.create_optimizer_v2(model, "lamb", lr=1e-3, weight_decay=0.1)
    x = randn(2, 3, 160, 160)
    for _ in range(2):
        optimizer.zero_grad()
        (loss := torch.nn.functional.cross_entropy(model(x), labels[1:3])).backward()
        optimizer.step()
    keep(f"{name} after training", loss)

model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
keep("pretrained", model(prepare(image)[None]))

if not IS_PYTORCH:
    for use in (
        lambda: torchvision.ops.nms(torch.ones(1, 4), torch.ones(1), 0.5),
        lambda: torchvision.io.decode_image("folder/0/0.png"),
    ):
        try:
            use()
        except NotImplementedError as error:
            assert "its compiled" in str(error)
        else:
            raise AssertionError("a compiled operation ran")
