"""All of a block that treats each token by itself. A tile of tokens stays on the chip through a kernel.

M tokens a member, D width, P dropout. N is a normalised stream, and a leading D marks a gradient.
A tile has WIDE columns, of which D are real. The rest are loaded as zeros and never stored.
"""

import triton
import triton.language as tl

from trainables.transformer.kernels.gpu.pieces import (
    activate,
    dot,
    dropout,
    normalise,
    normalise_back,
    span,
    tile,
)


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
    WIDE: tl.constexpr,
    ROWS: tl.constexpr,
    SIDE: tl.constexpr,
) -> None:
    k, _, r, ok = tile(M, ROWS)
    d, real = span(0, D, WIDE)
    at, inside = r[:, None] * D + d, ok[:, None] & real
    n, scale = normalise(tl.load(X + at, inside, 0.0), real, D)
    n = n.to(N.dtype.element_ty)
    tl.store(N + at, n, inside)
    tl.store(Scale + r, scale, ok)
    for start in range(0, 3 * D, SIDE):
        c, within = span(start, 3 * D, SIDE)
        w = tl.load(W + (k * D + d[:, None]) * 3 * D + c, real[:, None] & within, 0.0)
        y = dot(n, w) + tl.load(Bias + k * 3 * D + c, within, 0.0)
        tl.store(QKV + r[:, None] * 3 * D + c, y, ok[:, None] & within)


@triton.jit(do_not_specialize=["M"])
def norm_qkv_back(
    DQKV: tl.tensor,
    W: tl.tensor,
    N: tl.tensor,
    Scale: tl.tensor,
    DX: tl.tensor,
    M: int,
    D: tl.constexpr,
    WIDE: tl.constexpr,
    ROWS: tl.constexpr,
    SIDE: tl.constexpr,
) -> None:
    """Adds to DX, which holds the residual path's gradient."""
    k, _, r, ok = tile(M, ROWS)
    d, real = span(0, D, WIDE)
    at, inside = r[:, None] * D + d, ok[:, None] & real
    dn = tl.zeros([ROWS, WIDE], tl.float32)
    for start in range(0, 3 * D, SIDE):
        c, within = span(start, 3 * D, SIDE)
        w = tl.load(W + (k * D + d[:, None]) * 3 * D + c, real[:, None] & within, 0.0)
        dn = dot(tl.load(DQKV + r[:, None] * 3 * D + c, ok[:, None] & within, 0.0), tl.trans(w), dn)
    dx = normalise_back(dn, tl.load(N + at, inside, 0.0).to(tl.float32), tl.load(Scale + r, ok, 0.0), D)
    tl.store(DX + at, tl.load(DX + at, inside, 0.0) + dx, inside)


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
    WIDE: tl.constexpr,
    ROWS: tl.constexpr,
    SIDE: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    """Attention's projection, both residual adds, the second norm and the whole MLP."""
    k, own, r, ok = tile(M, ROWS)
    d, real = span(0, D, WIDE)
    at, inside = r[:, None] * D + d, ok[:, None] & real
    seed, index = tl.load(Seed + k), own[:, None] * D + d
    a = tl.zeros([ROWS, WIDE], tl.float32)
    for start in tl.range(0, D, SIDE, num_stages=1):
        c, within = span(start, D, SIDE)
        mixed = tl.load(Mixed + (r[:, None] * D + c), ok[:, None] & within, 0.0)
        a = dot(mixed, tl.load(Project + (k * D + c[:, None]) * D + d, within[:, None] & real, 0.0), a)
    a += tl.load(ProjectBias + k * D + d, real, 0.0)
    x = tl.load(X + at, inside, 0.0) + dropout(a, seed, 1, index, P)
    n, scale = normalise(x, real, D)
    n = n.to(N.dtype.element_ty)
    tl.store(N + at, n, inside)
    tl.store(Scale + r, scale, ok)
    y = tl.zeros([ROWS, WIDE], tl.float32)
    for start in range(0, 4 * D, UNITS):
        u = start + tl.arange(0, UNITS)
        up = tl.load(Up + (k * D + d[:, None]) * 4 * D + u, real[:, None], 0.0)
        h, _ = activate(dot(n, up) + tl.load(UpBias + k * 4 * D + u), ACTIVATION)
        y = dot(h.to(n.dtype), tl.load(Down + (k * 4 * D + u[:, None]) * D + d, real, 0.0), y)
    y += tl.load(DownBias + k * D + d, real, 0.0)
    tl.store(Y + at, x + dropout(y, seed, 2, index, P), inside)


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
    WIDE: tl.constexpr,
    ROWS: tl.constexpr,
    SIDE: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    """Recomputes the hidden layer. If the block TRAINS, it also writes what `weight_grad` reads."""
    k, own, r, ok = tile(M, ROWS)
    d, real = span(0, D, WIDE)
    at, inside = r[:, None] * D + d, ok[:, None] & real
    seed, index = tl.load(Seed + k), own[:, None] * D + d
    n = tl.load(N + at, inside, 0.0)
    dy = dropout(tl.load(G + at, inside, 0.0), seed, 2, index, P).to(n.dtype)
    if TRAINS:
        tl.store(DY + at, dy, inside)
    dn = tl.zeros([ROWS, WIDE], tl.float32)
    for start in range(0, 4 * D, UNITS):
        u = start + tl.arange(0, UNITS)
        up = tl.load(Up + (k * D + d[:, None]) * 4 * D + u, real[:, None], 0.0)
        h, slope = activate(dot(n, up) + tl.load(UpBias + k * 4 * D + u), ACTIVATION)
        down = tl.load(Down + (k * 4 * D + u[:, None]) * D + d, real, 0.0)
        dh = (dot(dy, tl.trans(down)) * slope).to(n.dtype)
        if TRAINS:
            tl.store(Hidden + r[:, None] * 4 * D + u, h, ok[:, None])
            tl.store(DHidden + r[:, None] * 4 * D + u, dh, ok[:, None])
        dn = dot(dh, tl.trans(up), dn)
    dx = normalise_back(dn, n.to(tl.float32), tl.load(Scale + r, ok, 0.0), D)
    dx += tl.load(G + at, inside, 0.0)
    tl.store(DX + at, dx, inside)
    da = dropout(dx, seed, 1, index, P).to(n.dtype)
    if TRAINS:
        tl.store(DA + at, da, inside)
    for start in tl.range(0, D, SIDE, num_stages=1):
        c, within = span(start, D, SIDE)
        project = tl.load(Project + (k * D + c[:, None]) * D + d, within[:, None] & real, 0.0)
        tl.store(DMixed + (r[:, None] * D + c), dot(da, tl.trans(project)), ok[:, None] & within)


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
    SIDE: tl.constexpr,
) -> None:
    """A block's matrices are twelve D × D squares. Each, with its bias row, as partial sums over tokens."""
    t, piece = tl.program_id(0) % 12, tl.program_id(0) // 12  # a square is cut into pieces of SIDE × SIDE
    split, splits, k = tl.program_id(1), tl.num_programs(1), tl.program_id(2)
    A, Z, wide_a, wide_z = N1, DQKV + t * D, 1, 3  # the layer's input, and its output's gradient
    if t == 3:
        A, Z, wide_z = Mixed, DA, 1
    if t >= 4:
        A, Z, wide_z = N2, DHidden + (t - 4) * D, 4
    if t >= 8:
        A, Z, wide_a, wide_z = Hidden + (t - 8) * D, DY, 4, 1
    A, Z = tl.multiple_of(A, 16), tl.multiple_of(Z, 16)
    ACROSS: tl.constexpr = (D + SIDE - 1) // SIDE
    i, real_i = span(piece // ACROSS * SIDE, D, SIDE)
    j, real_j = span(piece % ACROSS * SIDE, D, SIDE)
    dw, db = tl.zeros([SIDE, SIDE], tl.float32), tl.zeros([ROWS, SIDE], tl.float32)
    for start in range(split * ROWS, M, splits * ROWS):
        own = start + tl.arange(0, ROWS)[:, None]
        z = tl.load(Z + (k * M + own) * wide_z * D + j, (own < M) & real_j, 0.0)
        dw = dot(tl.trans(tl.load(A + (k * M + own) * wide_a * D + i, (own < M) & real_i, 0.0)), z, dw)
        db += z
    Out += ((k * splits + split) * 12 + t) * (D + 1) * D
    tl.store(Out + i[:, None] * D + j, dw, real_i[:, None] & real_j)
    if piece < ACROSS:
        tl.store(Out + D * D + j, tl.sum(db, 0), real_j)
