"""`python -m tinygrad_like script.py`, each time in a new process."""

import operator
import re
import shutil

import pytest

import tinygrad_like as tl
from tinygrad_like.datasets.mnist import SAMPLE


@pytest.fixture
def script(python, tmp_path):
    def run(source, *args, fails=False):
        (tmp_path / "project").mkdir(exist_ok=True)
        (tmp_path / "project" / "helper.py").write_text("import torch\nONE = torch.ones(1)\n")
        (tmp_path / "project" / "script.py").write_text(source)
        return python("-m", "tinygrad_like", "project/script.py", *args, fails=fails)

    return run


def test_a_script_runs_as_python_would_run_it(script):
    source = """
import sys, helper
print(__name__, sys.argv, type(helper.ONE).__module__.split(".")[0])
sys.exit(3)
"""
    done = script(source, "--help", "-x", "a b", fails=True)
    assert done.stdout == "__main__ ['project/script.py', '--help', '-x', 'a b'] tinygrad_like\n"
    assert done.returncode == 3


def test_every_spelling_of_an_import_leads_to_the_same_objects(script):
    source = """
import torch, torch.nn as nn, torch.nn.functional as F, torch.optim as optim, torch.utils.data
import torch.backends.cudnn as cudnn, torch.nn.init, torch.nn.parallel, torch.onnx
from torch import Tensor, tensor
from torch.autograd import Function, Variable
from torch.distributed import init_process_group
from torch.distributions.normal import Normal
from torch.nn import *
from torch.nn.modules.rnn import LSTM as ByFile
from torch.nn.parameter import Parameter
from torch.optim.lr_scheduler import StepLR
from torch.optim.rmsprop import RMSprop
from torch.utils.data.dataloader import DataLoader
from torch.utils.data.distributed import DistributedSampler
from torch.utils.tensorboard import SummaryWriter
import tinygrad_like as tl, tinygrad_like.nn.functional as ours

cudnn.benchmark = True
assert (Tensor, tensor, Normal, ByFile) == (tl.Tensor, tl.tensor, tl.distributions.Normal, LSTM)
assert F.relu is ours.relu and torch.nn is nn and nn.Linear is Linear is tl.nn.Linear
assert DataLoader is torch.utils.data.DataLoader is tl.utils.data.DataLoader
assert RMSprop is optim.RMSprop and "Linear" in dir(nn) and not hasattr(torch, "nested")
print(torch.__version__, tl.nn.__name__)
"""
    assert script(source).stdout == "2.13.0+tinygrad_like tinygrad_like.nn\n"


def test_a_name_can_be_imported_from_the_file_in_which_pytorch_defines_it(script, torch):
    spaces = "nn nn.utils nn.parallel optim distributions utils.data autograd amp cuda.amp"
    homes = [
        (f"torch.{space}", name, found.__module__)
        for space in spaces.split()
        for name, found in vars(operator.attrgetter(space)(torch)).items()
        if callable(found) and hasattr(operator.attrgetter(space)(tl), name)
        if name[0] != "_" and re.fullmatch(r"torch(\.[a-z]\w*)+", found.__module__)
    ]
    source = f"""
from importlib import import_module
for space, name, home in {homes}:
    assert getattr(import_module(home), name) is getattr(import_module(space), name), name
"""
    assert len(homes) > 200
    script(source)


def test_a_file_that_is_named_as_its_function_does_not_hide_it(script):
    source = """
import torch
import torch.nn.utils.weight_norm as weight_norm
from torch.autograd.gradcheck import gradcheck
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

assert torch.autograd.gradcheck is gradcheck and callable(torch.nn.utils.spectral_norm)
first, second, third = (torch.nn.Linear(2, 3, bias=False) for _ in range(3))
WeightNorm.apply(first, "weight", dim=0)
SpectralNorm.apply(second, "weight", 1, 0, 1e-12)
print(*first.state_dict(), *second.state_dict(), *weight_norm(third).state_dict())
import torch.nn.Linear
"""
    done = script(source, fails=True)
    assert done.stdout == "weight_g weight_v weight_orig weight_u weight_v weight_g weight_v\n"
    assert done.stderr.endswith("ModuleNotFoundError: torch.nn.Linear is not a module\n")


def test_a_name_that_is_missing_says_so(script):
    source = """
import torch, torchvision
for line in [
    "import torch.nested",
    "from torch.nn import Missing",
    "from torch.ao.nn import Linear",
    "torch.nn.functional.missing",
    "torch.cuda.missing",
    "from torchvision import models",
    "torchvision.datasets.CIFAR10",
]:
    try:
        exec(line)
    except (AttributeError, ImportError) as error:
        print(error)
torch.ones(1).missing()
"""
    done = script(source, fails=True)
    names = (
        "torch.nested torch.nn.Missing torch.ao.nn torch.nn.functional.missing torch.cuda.missing"
    )
    assert done.stdout.splitlines() == [
        f"{name} is not in tinygrad_like"
        for name in [*names.split(), "torchvision.models", "torchvision.datasets.CIFAR10"]
    ]
    assert "Tensor.missing is not in tinygrad_like" in done.stderr.splitlines()[-1]


def test_a_step_that_uses_a_name_for_the_first_time_compiles(script):
    pytest.importorskip("llvmlite")
    source = """
import torch
step = torch.compile(lambda x: torch.nn.functional.relu(x - torch.arange(3)), fullgraph=True)
print([step(torch.full((3,), n)).tolist() for n in (1.0, 2.0)])
"""
    assert script(source).stdout == "[[1.0, 0.0, 0.0], [2.0, 1.0, 0.0]]\n"


def test_a_missing_script_is_one_line(python):
    done = python("-m", "tinygrad_like", "nothing.py", fails=True)
    assert done.stderr == "python -m tinygrad_like: there is no file nothing.py\n"


def test_a_digit_script_trains_and_saves_its_whole_model(script, tmp_path):
    shutil.copytree(SAMPLE, tmp_path / "data" / "MNIST" / "raw")
    source = """
import torch
from torch import nn
from torchvision import datasets, transforms

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(784, 10)
    def forward(self, x):
        return self.layer(x.view(x.size(0), -1))

torch.manual_seed(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
prepare = transforms.Compose([transforms.ToTensor(), transforms.Normalize((0.13,), (0.31,))])
digits = datasets.MNIST("data", train=False, transform=prepare)
model = Net().to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for x, y in torch.utils.data.DataLoader(digits, batch_size=20, shuffle=True):
    optimizer.zero_grad()
    nn.CrossEntropyLoss()(model(x.to(device)), y).backward()
    optimizer.step()
torch.save(model, "model.pt")
x, y = next(iter(torch.utils.data.DataLoader(digits, batch_size=500)))
print((torch.load("model.pt", weights_only=False)(x).argmax(1) == y).float().mean().item())
"""
    assert float(script(source).stdout) > 0.85
