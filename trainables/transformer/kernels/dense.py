"""All of a block that treats each token by itself. A tile of tokens stays on the chip through a kernel.

M tokens a member, D width, P dropout. N is a normalised stream, and a leading D marks a gradient.
"""

import triton
import triton.language as tl

from trainables.transformer.kernels.pieces import activate, dropout, normalise, normalise_back, tile


@triton.jit(do_not_specialize=["M"])
def norm_qkv(
    X: tl.tensor,
    W: tl.tensor,
    Bias: tl.tensor,
    N: tl.tensor,
    Scale: tl.tensor,
    QKV: tl.tensor,
    M: int,
    D: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    k, _, r, ok = tile(M, ROWS)
    d = tl.arange(0, D)
    n, scale = normalise(tl.load(X + r[:, None] * D + d, ok[:, None], 0.0), D)
    n = n.to(N.dtype.element_ty)
    tl.store(N + r[:, None] * D + d, n, ok[:, None])
    tl.store(Scale + r, scale, ok)
    for c in range(0, 3 * D, D):
        y = tl.dot(n, tl.load(W + (k * D + d[:, None]) * 3 * D + c + d)) + tl.load(Bias + k * 3 * D + c + d)
        tl.store(QKV + r[:, None] * 3 * D + c + d, y, ok[:, None])


@triton.jit(do_not_specialize=["M"])
def norm_qkv_back(
    DQKV: tl.tensor,
    W: tl.tensor,
    N: tl.tensor,
    Scale: tl.tensor,
    DX: tl.tensor,
    M: int,
    D: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Adds to DX, which holds the residual path's gradient."""
    k, _, r, ok = tile(M, ROWS)
    d = tl.arange(0, D)
    at = r[:, None] * D + d
    dn = tl.zeros([ROWS, D], tl.float32)
    for c in range(0, 3 * D, D):
        w = tl.load(W + (k * D + d[:, None]) * 3 * D + c + d)
        dn = tl.dot(tl.load(DQKV + r[:, None] * 3 * D + c + d, ok[:, None], 0.0), tl.trans(w), dn)
    dx = normalise_back(dn, tl.load(N + at, ok[:, None], 0.0).to(tl.float32), tl.load(Scale + r, ok, 0.0), D)
    tl.store(DX + at, tl.load(DX + at, ok[:, None], 0.0) + dx, ok[:, None])


@triton.jit(do_not_specialize=["Seed", "M"])
def tail(
    X: tl.tensor,
    Mixed: tl.tensor,
    Project: tl.tensor,
    ProjectBias: tl.tensor,
    Up: tl.tensor,
    UpBias: tl.tensor,
    Down: tl.tensor,
    DownBias: tl.tensor,
    N: tl.tensor,
    Scale: tl.tensor,
    Y: tl.tensor,
    Seed: tl.tensor,
    M: int,
    D: tl.constexpr,
    P: tl.constexpr,
    ACTIVATION: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    """Attention's projection, both residual adds, the second norm and the whole MLP."""
    k, own, r, ok = tile(M, ROWS)
    d, seed = tl.arange(0, D), tl.load(Seed + k)
    at, index = r[:, None] * D + d, own[:, None] * D + d
    a = tl.dot(tl.load(Mixed + at, ok[:, None], 0.0), tl.load(Project + (k * D + d[:, None]) * D + d))
    x = tl.load(X + at, ok[:, None], 0.0) + dropout(a + tl.load(ProjectBias + k * D + d), seed, 1, index, P)
    n, scale = normalise(x, D)
    n = n.to(N.dtype.element_ty)
    tl.store(N + at, n, ok[:, None])
    tl.store(Scale + r, scale, ok)
    y = tl.zeros([ROWS, D], tl.float32)
    for c in range(0, 4 * D, UNITS):
        u = c + tl.arange(0, UNITS)
        up = tl.load(Up + (k * D + d[:, None]) * 4 * D + u)
        h, _ = activate(tl.dot(n, up) + tl.load(UpBias + k * 4 * D + u), ACTIVATION)
        y = tl.dot(h.to(n.dtype), tl.load(Down + (k * 4 * D + u[:, None]) * D + d), y)
    tl.store(Y + at, x + dropout(y + tl.load(DownBias + k * D + d), seed, 2, index, P), ok[:, None])


@triton.jit(do_not_specialize=["Seed", "M"])
def tail_back(
    G: tl.tensor,
    N: tl.tensor,
    Scale: tl.tensor,
    Project: tl.tensor,
    Up: tl.tensor,
    UpBias: tl.tensor,
    Down: tl.tensor,
    DY: tl.tensor,
    Hidden: tl.tensor,
    DHidden: tl.tensor,
    DX: tl.tensor,
    DA: tl.tensor,
    DMixed: tl.tensor,
    Seed: tl.tensor,
    M: int,
    D: tl.constexpr,
    P: tl.constexpr,
    ACTIVATION: tl.constexpr,
    TRAINS: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    """Recomputes the hidden layer. If the block TRAINS, it also writes what `weight_grad` reads."""
    k, own, r, ok = tile(M, ROWS)
    d, seed = tl.arange(0, D), tl.load(Seed + k)
    at, index = r[:, None] * D + d, own[:, None] * D + d
    n = tl.load(N + at, ok[:, None], 0.0)
    dy = dropout(tl.load(G + at, ok[:, None], 0.0), seed, 2, index, P).to(n.dtype)
    if TRAINS:
        tl.store(DY + at, dy, ok[:, None])
    dn = tl.zeros([ROWS, D], tl.float32)
    for c in range(0, 4 * D, UNITS):
        u = c + tl.arange(0, UNITS)
        up = tl.load(Up + (k * D + d[:, None]) * 4 * D + u)
        h, slope = activate(tl.dot(n, up) + tl.load(UpBias + k * 4 * D + u), ACTIVATION)
        dh = (tl.dot(dy, tl.trans(tl.load(Down + (k * 4 * D + u[:, None]) * D + d))) * slope).to(n.dtype)
        if TRAINS:
            tl.store(Hidden + r[:, None] * 4 * D + u, h, ok[:, None])
            tl.store(DHidden + r[:, None] * 4 * D + u, dh, ok[:, None])
        dn = tl.dot(dh, tl.trans(up), dn)
    dx = normalise_back(dn, n.to(tl.float32), tl.load(Scale + r, ok, 0.0), D)
    dx += tl.load(G + at, ok[:, None], 0.0)
    tl.store(DX + at, dx, ok[:, None])
    da = dropout(dx, seed, 1, index, P).to(n.dtype)
    if TRAINS:
        tl.store(DA + at, da, ok[:, None])
    tl.store(DMixed + at, tl.dot(da, tl.trans(tl.load(Project + (k * D + d[:, None]) * D + d))), ok[:, None])


@triton.jit(do_not_specialize=["M"])
def weight_grad(
    N1: tl.tensor,
    DQKV: tl.tensor,
    Mixed: tl.tensor,
    DA: tl.tensor,
    N2: tl.tensor,
    DHidden: tl.tensor,
    Hidden: tl.tensor,
    DY: tl.tensor,
    Out: tl.tensor,
    M: int,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    """A block's matrices are twelve D × D tiles. Each, with its bias row, as partial sums over tokens."""
    t, split, k = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    A, Z, wide_a, wide_z = N1, DQKV + t * D, 1, 3  # the layer's input, and its output's gradient
    if t == 3:
        A, Z, wide_z = Mixed, DA, 1
    if t >= 4:
        A, Z, wide_z = N2, DHidden + (t - 4) * D, 4
    if t >= 8:
        A, Z, wide_a, wide_z = Hidden + (t - 8) * D, DY, 4, 1
    A, Z = tl.multiple_of(A, 16), tl.multiple_of(Z, 16)
    d = tl.arange(0, D)
    dw, db = tl.zeros([D, D], tl.float32), tl.zeros([ROWS, D], tl.float32)
    for start in range(split * ROWS, M, SPLITS * ROWS):
        own = start + tl.arange(0, ROWS)[:, None]
        z = tl.load(Z + (k * M + own) * wide_z * D + d, own < M, 0.0)
        dw = tl.dot(tl.trans(tl.load(A + (k * M + own) * wide_a * D + d, own < M, 0.0)), z, dw)
        db += z
    Out += ((k * SPLITS + split) * 12 + t) * (D + 1) * D
    tl.store(Out + d[:, None] * D + d, dw)
    tl.store(Out + D * D + d, tl.sum(db, 0))
