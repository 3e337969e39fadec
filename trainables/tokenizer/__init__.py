"""Images to tokens. It is a need of the hidden-factor task, so it trains once and its tokens are stored."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

import sweeper
from sweeper.nn import deterministic
from trainables.streams import Stream, normal
from trainables.tokenizer import networks, shapes3d
from trainables.tokenizer.config import RENDERED, SIDES, Config
from trainables.tokenizer.images import FileImages, Images, RenderedImages

__all__ = ["Config", "Stack", "load_tokens", "source", "version"]

version = 1
TOKENS = "tokens.safetensors"
LOG_EVERY = 50


def load_tokens(outputs: Path) -> Tensor:
    """Return every image's token (480000, latent), by row."""
    return load_file(outputs / TOKENS)["tokens"]


def source(config: Config) -> str:
    """Return the label that results carry, so that those on rendered images are never taken for the paper's."""
    if config.images is None:
        return RENDERED
    if config.images.sha256 == shapes3d.DOWNLOAD["sha256"]:
        return "shapes3d"
    return config.images.path.name


class Stack(sweeper.Stack[Config]):
    """A stack of one VAE."""

    def __init__(self, configs: Sequence[Config], trials: Sequence[sweeper.Trial]) -> None:
        super().__init__(configs, trials)
        (self.config,) = configs
        (self.trial,) = trials
        config = self.config
        device = self.trial.device
        side = SIDES[config.network]
        self.images: Images
        if config.images:
            self.images = FileImages(config.images.path, side, device)
        else:
            self.images = RenderedImages(side, device)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(Stream("vae/init", [config.seed]).bits(0, 1)))
            self.encoder, self.decoder = getattr(networks, config.network)(config.latent)
        self.vae = nn.ModuleList([self.encoder, self.decoder]).to(device)
        self.optimizer = torch.optim.Adam(self.vae.parameters(), config.lr, fused=True)
        self._image_stream = Stream("vae/rows", [config.seed])
        self._noise_stream = Stream("vae/noise", [config.seed])
        self.trial.info["images"] = source(config)

    def advance(self, start: int, stop: int) -> None:
        config = self.config
        for step in range(start, stop):
            images = self.images.sample(self._image_stream.bits(step, config.batch)[0])
            noise = normal(self._noise_stream.bits(step, config.batch * config.latent)).view(config.batch, -1)
            with deterministic(self.trial.device):
                mean, log_variance = self.encoder(images - 0.5).chunk(2, 1)
                latent = mean + noise.to(mean) * (log_variance / 2).exp()
                logits = self.decoder(latent)
                reconstruction = F.binary_cross_entropy_with_logits(logits, images, reduction="sum")
                kl = (mean**2 + log_variance.exp() - log_variance - 1).sum() / 2
                loss = (reconstruction + config.beta * kl) / config.batch
                self.optimizer.zero_grad()
                loss.backward()
            nn.utils.clip_grad_norm_(self.vae.parameters(), 1000, foreach=True)
            self.optimizer.step()
            if (step + 1) % LOG_EVERY == 0:
                error = F.mse_loss(logits.detach().sigmoid(), images)
                self.trial.report({"train_loss": loss.item(), "pixel_error": error.item()}, step + 1)

    def finish(self) -> None:
        tokens = torch.empty(shapes3d.COUNT, self.config.latent)
        done = 0
        with torch.no_grad(), deterministic(self.trial.device):
            for chunk in self.images.chunks():
                tokens[done : done + len(chunk)] = self.encoder(chunk - 0.5)[:, : self.config.latent]
                done += len(chunk)
        save_file({"tokens": tokens}, self.trial.outputs / TOKENS)

    def state(self, member: int) -> dict[str, Any]:
        return {"vae": self.vae.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load(self, member: int, state: dict[str, Any]) -> None:
        self.vae.load_state_dict(state["vae"])
        self.optimizer.load_state_dict(state["optimizer"])

    @classmethod
    def steps(cls, config: Config) -> int:
        return config.steps

    @classmethod
    def shape(cls, config: Config) -> Config:
        return config.model_copy(update={"steps": 0})

    @classmethod
    def size(cls, config: Config, device: str) -> int:
        return 1

    @classmethod
    def prefixes(cls, config: Config) -> list[sweeper.Prefix]:
        return [sweeper.Prefix(config.steps, cls.shape(config))]
