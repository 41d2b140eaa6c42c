import torch
from torch import nn
from torch.nn.functional import l1_loss
from torchgan.losses import DiscriminatorLoss, GeneratorLoss
from torchgan.models import Generator
from torchgan.trainer import Trainer

from tests.torch_adapter.nets import ADAM, CPU, IMAGES


class Translator(Generator):
    def __init__(self):
        super().__init__(1)
        self.net = nn.Sequential(nn.Conv2d(1, 4, 3, 1, 1), nn.ReLU(), nn.Conv2d(4, 1, 3, 1, 1))

    def forward(self, images):
        return self.net(images)

    def sampler(self, sample_size, device):
        return [IMAGES[:sample_size]]


class PatchDiscriminator(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(1, 8, 4, 2, 1), nn.InstanceNorm2d(8), nn.LeakyReLU(0.2))
        self.head = nn.Conv2d(8, 1, 3)

    def forward(self, images):
        return self.head(self.body(images))


class TranslatorLoss(GeneratorLoss):
    def train_ops(self, source, target, there, back, critic, optimizer):
        fake = there(source)
        loss = (critic(fake) - 1).square().mean()
        loss = loss + 10 * l1_loss(back(fake), source)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()


class CriticLoss(DiscriminatorLoss):
    def train_ops(self, source, target, there, critic, optimizer):
        loss = ((critic(target) - 1) ** 2 + critic(there(source).detach()) ** 2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()


class CycleTrainer(Trainer):
    def train_iter_custom(self):
        self.a, self.b = self.real_inputs["a"], self.real_inputs["b"]


models, losses = {}, []
for source, target in ("ab", "ba"):
    models[f"to_{target}"] = {"name": Translator, "optimizer": ADAM}
    models[f"critic_{target}"] = {"name": PatchDiscriminator, "optimizer": ADAM}
    names = {"source": source, "target": target, "there": f"to_{target}", "back": f"to_{source}"}
    names["critic"] = f"critic_{target}"
    for kind, trained in ((TranslatorLoss, "there"), (CriticLoss, "critic")):
        losses.append(type(f"{kind.__name__}_{target}", (kind,), {})())
        losses[-1].set_arg_map(names | {"optimizer": f"optimizer_{names[trained]}"})
trainer = CycleTrainer(models, losses, device=CPU, epochs=2, a=None, b=None)
trainer.train([{"a": image[None], "b": torch.flip(image[None], [2]) / 2} for image in IMAGES[:4]])
