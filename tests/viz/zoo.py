"""Models that people draw, written once for this library and for PyTorch."""

from types import SimpleNamespace


def models(lib):
    """Each entry gives a model, its inputs, and a function from those to a loss."""
    nn, F = lib.nn, lib.nn.functional

    def twice(inputs, outputs):
        return nn.Sequential(
            *(nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()),
            *(nn.Conv2d(outputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()),
        )

    class UNet(nn.Module):
        def __init__(self, widths=(4, 8, 16, 32)):
            super().__init__()
            self.down = nn.ModuleList(map(twice, (3, *widths), widths))
            self.middle = twice(widths[-1], 2 * widths[-1])
            self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, 2) for n in widths[::-1])
            self.up = nn.ModuleList(twice(2 * n, n) for n in widths[::-1])
            self.head = nn.Conv2d(widths[0], 2, 1)

        def forward(self, x):
            skips = []
            for down in self.down:
                skips.append(down(x))
                x = F.max_pool2d(skips[-1], 2)
            x = self.middle(x)
            for grow, up in zip(self.grow, self.up, strict=True):
                x = up(lib.cat([grow(x), skips.pop()], 1))
            return self.head(x)

    class BasicBlock(nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            stride = outputs // inputs
            self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
            self.bn1, self.relu = nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)
            self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
            self.bn2, self.downsample = nn.BatchNorm2d(outputs), nn.Identity()
            if stride > 1:
                shrink = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
                self.downsample = nn.Sequential(shrink, nn.BatchNorm2d(outputs))

        def forward(self, x):
            out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
            out += self.downsample(x)
            return self.relu(out)

    class ResNet(nn.Module):
        def __init__(self, n=8, classes=10):
            super().__init__()
            self.conv1, self.bn1 = nn.Conv2d(3, n, 7, 2, 3, bias=False), nn.BatchNorm2d(n)
            self.relu, self.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
            for i, (a, b) in enumerate([(n, n), (n, 2 * n), (2 * n, 4 * n), (4 * n, 8 * n)]):
                setattr(self, f"layer{i + 1}", nn.Sequential(BasicBlock(a, b), BasicBlock(b, b)))
            self.avgpool, self.fc = nn.AdaptiveAvgPool2d(1), nn.Linear(8 * n, classes)

        def forward(self, x):
            x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
            x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
            return self.fc(self.avgpool(x).flatten(1))

    class Translator(nn.Module):
        def __init__(self, layers=3, width=16):
            super().__init__()
            self.embed, self.head = nn.Embedding(50, width), nn.Linear(width, 50)
            sizes = {"d_model": width, "nhead": 2, "dim_feedforward": 4 * width}
            encoding = nn.TransformerEncoderLayer(**sizes, batch_first=True)
            decoding = nn.TransformerDecoderLayer(**sizes, batch_first=True)
            self.encoder = nn.TransformerEncoder(encoding, layers)
            self.decoder = nn.TransformerDecoder(decoding, layers)

        def forward(self, source, target):
            return self.head(self.decoder(self.embed(target), self.encoder(self.embed(source))))

    def mlp(*sizes):
        return nn.Sequential(nn.Linear(*sizes[:2]), nn.ReLU(), nn.Linear(*sizes[1:]))

    class Experts(nn.Module):
        def __init__(self):
            super().__init__()
            self.router = nn.Linear(16, 4)
            self.experts = nn.ModuleList(mlp(16, 32, 16) for _ in range(4))

        def forward(self, x):
            weights, chosen = self.router(x).softmax(-1).topk(2)
            out = lib.zeros_like(x)
            for n, expert in enumerate(self.experts):
                rows, ranks = lib.where(chosen == n)
                out = out.index_add(0, rows, expert(x[rows]) * weights[rows, ranks, None])
            return out

    def critic_loss(pair, noise, real):
        fake, share = pair["generator"](noise), lib.rand(len(real), 1)
        mixed = (share * real + (1 - share) * fake.detach()).requires_grad_()
        critic = pair["critic"]
        (slope,) = lib.autograd.grad(critic(mixed).sum(), mixed, create_graph=True)
        penalty = (slope.norm(dim=1) - 1).pow(2).mean()
        return critic(fake).mean() - critic(real).mean() + 10 * penalty

    def squares(model, *inputs):
        return model(*inputs).square().mean()

    def case(model, *inputs, loss=squares):
        return SimpleNamespace(model=model, inputs=inputs, loss=lambda: loss(model, *inputs))

    def gan():
        pair = nn.ModuleDict({"generator": mlp(4, 32, 12), "critic": mlp(12, 32, 1)})
        return case(pair, lib.randn(16, 4), lib.randn(16, 12), loss=critic_loss)

    def words(length):
        return lib.randint(50, (2, length))

    return {
        "unet": lambda: case(UNet(), lib.randn(2, 3, 32, 32)),
        "resnet": lambda side=64, **sizes: case(ResNet(**sizes), lib.randn(2, 3, side, side)),
        "translator": lambda **sizes: case(Translator(**sizes), words(7), words(5)),
        "experts": lambda: case(Experts(), lib.randn(24, 16)),
        "gan": gan,
    }
