import itertools
import json
import subprocess
import sys
import zlib

import h5py
import numpy as np
import pytest
import torch

import sweeper
from sweeper.store import codec
from tests.support import curves, make_stack
from trainables import tokenizer
from trainables.tokenizer import networks, shapes3d
from trainables.tokenizer.renderer import Renderer


@pytest.fixture(scope="module")
def published_layout(tmp_path_factory):
    """A file with the shapes, types, compression and chunks of 3dshapes.h5.

    The red of every pixel is its image's place in the chunk, modulo 250; green is the chunk's number, and
    blue the pixel's row of chunks.
    """
    path = tmp_path_factory.mktemp("shapes") / "3dshapes.h5"
    chunk = (15000, 4, 4, 1)
    packed = lambda values: zlib.compress(np.broadcast_to(values, chunk).astype("u1").tobytes(), 1)
    red, flat = packed((np.arange(15000) % 250)[:, None, None, None]), [packed(value) for value in range(32)]
    with h5py.File(path, "w") as file:
        images = file.create_dataset("images", (480000, 64, 64, 3), "u1", chunks=chunk, compression="gzip")
        for block, y, x in itertools.product(range(32), range(16), range(16)):
            for channel, content in enumerate((red, flat[block], flat[y])):
                images.id.write_direct_chunk((15000 * block, 4 * y, 4 * x, channel), content)
        hues = np.arange(10) / 10
        axes = (hues, hues, hues, np.linspace(0.75, 1.25, 8), np.arange(4), np.linspace(-30, 30, 15))
        file["labels"] = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 6)
    return path


READ_IT_ALL = """
import json, sys, torch
from trainables.tokenizer import shapes3d
from trainables.tokenizer.images import FileImages

torch.set_num_threads(1)
images = FileImages(sys.argv[1], 64, "cpu")
drawn = (images.sample(torch.arange(0, 64000, 100)) * 255).round().long()
# Fill one tensor, as the tokenizer does: small ones kept between the pieces stop malloc reusing them.
corners, done = torch.full((480000, 3), -1), 0
for piece in images.chunks():
    corners[done : done + len(piece)] = (piece[:, -1, 0] * 255).round()
    done += len(piece)
expected = lambda rows: torch.stack([rows % 250, rows // 15000, rows * 0 + 15], 1)
print(json.dumps({
    "chunks": torch.equal(corners, expected(torch.arange(480000))),
    "training": torch.equal(drawn[:, -1, 0], expected(shapes3d.split()[0][:64000:100])),
    "kilobytes": int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]),
}))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads its peak memory from /proc")
def test_the_whole_file_is_read_rightly_in_under_2_gb(published_layout):
    done = subprocess.run(
        [sys.executable, "-c", READ_IT_ALL, published_layout], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["chunks"] and found["training"]
    assert found["kilobytes"] * 1024 < 2e9


def test_a_rows_factors_are_the_files_labels(published_layout):
    with h5py.File(published_layout) as file:
        indices = [np.unique(column, return_inverse=True)[1] for column in file["labels"][:].T]
    assert np.array_equal(shapes3d.factors_of(torch.arange(480000)), np.stack(indices, 1))


def test_a_path_is_taken_and_a_file_of_another_layout_is_refused(published_layout, project):
    planned = sweeper.plan("entropy_plateau", scale="paper", set={"tokenizer.images": str(published_layout)})
    assert not planned["downloads"]
    assert sweeper.plan("entropy_plateau", scale="paper")["downloads"] == [shapes3d.DOWNLOAD]
    with h5py.File("small.h5", "w") as file:
        file["images"] = np.zeros((10, 64, 64, 3), "u1")
    with pytest.raises(sweeper.InputError, match=r"is not 3dshapes\.h5"):
        sweeper.plan("entropy_plateau", set={"tokenizer.images": str(project.folder / "small.h5")})


def test_the_split_is_80_to_20_and_shares_no_image():
    train, test = shapes3d.split()
    assert (len(train), len(test)) == (384_000, 96_000)
    assert len(torch.cat([train, test]).unique()) == 480_000


def test_every_factor_changes_the_rendered_image():
    draw, middle = Renderer(16, "cpu"), 48000 + 2 * 4800 + 5 * 480 + 3 * 60 + 15 + 3
    neighbours = draw(middle + torch.tensor([48000, 4800, 480, 60, 15, 1]))
    assert ((neighbours - draw(torch.tensor([middle]))).abs().flatten(1).amax(1) > 0.05).all()


def test_the_vae_learns_and_resumes_bit_for_bit(tmp_path):
    base = {"images": "rendered", "network": "mlp", "lr": 2e-3, "batch": 32}
    straight, resumed = (make_stack(tokenizer, [{}], tmp_path, base) for _ in range(2))
    straight.advance(0, 100)
    resumed.load(0, codec.decode_state(codec.encode_state(straight.state(0))))
    straight.advance(100, 200), resumed.advance(100, 200)
    errors = curves(straight.trial)["pixel_error"]
    assert curves(resumed.trial)["pixel_error"] == errors[2:]
    assert errors[-1][1] < 0.7 * errors[0][1]


def test_the_papers_vae_has_seven_convolutions_and_three_linear_layers_each_way():
    encoder, decoder = networks.conv(16)
    for half, convolution in ((encoder, torch.nn.Conv2d), (decoder, torch.nn.ConvTranspose2d)):
        kinds = [type(module) for module in half.modules()]
        assert (kinds.count(convolution), kinds.count(torch.nn.Linear)) == (7, 3)
    assert decoder(encoder(torch.rand(2, 64, 64, 3))[:, :16]).shape == (2, 64, 64, 3)
