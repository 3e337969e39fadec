"""The VAE's encoders and decoders. Images are (n, side, side, 3)."""

from collections.abc import Iterable

from torch import Tensor, nn

# Input channels, output channels and stride.
CONVOLUTIONS = [(3, 32, 2), (32, 32, 1), (32, 64, 2), (64, 64, 1), (64, 64, 2), (64, 128, 1), (128, 128, 2)]


class Permute(nn.Module):
    def __init__(self, *order: int) -> None:
        super().__init__()
        self.order = order

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(self.order)


def conv(latent: int) -> tuple[nn.Module, nn.Module]:
    """Return the paper's encoder and decoder: seven convolutions and three linear layers each way."""
    down = [nn.Conv2d(i, o, 2 + stride, stride, 1) for i, o, stride in CONVOLUTIONS]
    up = [nn.ConvTranspose2d(o, i, 2 + stride, stride, 1) for i, o, stride in reversed(CONVOLUTIONS)]
    for layer in down:
        nn.init.kaiming_normal_(layer.weight)
    encoder = nn.Sequential(
        Permute(0, 3, 1, 2), _chain(down), nn.ReLU(), nn.Flatten(), _three_layers(2048, 2 * latent)
    )
    decoder = nn.Sequential(
        _three_layers(latent, 2048), nn.Unflatten(1, (128, 4, 4)), _chain(up), Permute(0, 2, 3, 1)
    )
    return encoder, decoder


def mlp(latent: int) -> tuple[nn.Module, nn.Module]:
    """Return an encoder and a decoder of three linear layers each, for 16×16 images."""
    encoder = nn.Sequential(nn.Flatten(), _three_layers(768, 2 * latent))
    decoder = nn.Sequential(_three_layers(latent, 768), nn.Unflatten(1, (16, 16, 3)))
    return encoder, decoder


def _three_layers(inputs: int, outputs: int) -> nn.Module:
    return _chain([nn.Linear(inputs, 256), nn.Linear(256, 256), nn.Linear(256, outputs)])


def _chain(layers: Iterable[nn.Module]) -> nn.Module:
    """Return the layers in sequence, with a ReLU between each two."""
    modules: list[nn.Module] = []
    for layer in layers:
        modules += [layer, nn.ReLU()]
    return nn.Sequential(*modules[:-1])
