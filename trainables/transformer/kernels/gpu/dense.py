"""All of a block that treats each token by itself. A tile of tokens stays on the chip through a kernel.

M tokens a member, D width, P dropout. N is a normalised stream, and a leading D marks a gradient.
A tile has WIDE columns, of which D are real. The rest are loaded as zeros and never stored.
"""

import triton
import triton.language as tl

from trainables.transformer.kernels.gpu.primitives import (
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
    k, _, r, row_mask = tile(M, ROWS)
    d, d_mask = span(0, D, WIDE)
    offsets = r[:, None] * D + d
    mask = row_mask[:, None] & d_mask
    n, scale = normalise(tl.load(X + offsets, mask, 0.0), d_mask, D)
    n = n.to(N.dtype.element_ty)
    tl.store(N + offsets, n, mask)
    tl.store(Scale + r, scale, row_mask)
    for start in range(0, 3 * D, SIDE):
        c, c_mask = span(start, 3 * D, SIDE)
        w = tl.load(W + (k * D + d[:, None]) * 3 * D + c, d_mask[:, None] & c_mask, 0.0)
        y = dot(n, w) + tl.load(Bias + k * 3 * D + c, c_mask, 0.0)
        tl.store(QKV + r[:, None] * 3 * D + c, y, row_mask[:, None] & c_mask)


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
    """Add the gradient through the first norm and QKV to DX, which holds the residual path's gradient."""
    k, _, r, row_mask = tile(M, ROWS)
    d, d_mask = span(0, D, WIDE)
    offsets = r[:, None] * D + d
    mask = row_mask[:, None] & d_mask
    dn = tl.zeros([ROWS, WIDE], tl.float32)
    for start in range(0, 3 * D, SIDE):
        c, c_mask = span(start, 3 * D, SIDE)
        w = tl.load(W + (k * D + d[:, None]) * 3 * D + c, d_mask[:, None] & c_mask, 0.0)
        dn = dot(tl.load(DQKV + r[:, None] * 3 * D + c, row_mask[:, None] & c_mask, 0.0), tl.trans(w), dn)
    dx = normalise_back(
        dn, tl.load(N + offsets, mask, 0.0).to(tl.float32), tl.load(Scale + r, row_mask, 0.0), D
    )
    tl.store(DX + offsets, tl.load(DX + offsets, mask, 0.0) + dx, mask)


@triton.jit(do_not_specialize=["Seed", "M"])
def tail(
    X: tl.tensor,
    Attended: tl.tensor,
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
    """Apply attention's projection, both residual adds, the second norm and the whole MLP."""
    k, member_rows, r, row_mask = tile(M, ROWS)
    d, d_mask = span(0, D, WIDE)
    offsets = r[:, None] * D + d
    mask = row_mask[:, None] & d_mask
    seed = tl.load(Seed + k)
    index = member_rows[:, None] * D + d
    a = tl.zeros([ROWS, WIDE], tl.float32)
    for start in tl.range(0, D, SIDE, num_stages=1):
        c, c_mask = span(start, D, SIDE)
        attended = tl.load(Attended + (r[:, None] * D + c), row_mask[:, None] & c_mask, 0.0)
        a = dot(attended, tl.load(Project + (k * D + c[:, None]) * D + d, c_mask[:, None] & d_mask, 0.0), a)
    a += tl.load(ProjectBias + k * D + d, d_mask, 0.0)
    x = tl.load(X + offsets, mask, 0.0) + dropout(a, seed, 1, index, P)
    n, scale = normalise(x, d_mask, D)
    n = n.to(N.dtype.element_ty)
    tl.store(N + offsets, n, mask)
    tl.store(Scale + r, scale, row_mask)
    y = tl.zeros([ROWS, WIDE], tl.float32)
    for start in range(0, 4 * D, UNITS):
        u = start + tl.arange(0, UNITS)
        up = tl.load(Up + (k * D + d[:, None]) * 4 * D + u, d_mask[:, None], 0.0)
        h, _ = activate(dot(n, up) + tl.load(UpBias + k * 4 * D + u), ACTIVATION)
        y = dot(h.to(n.dtype), tl.load(Down + (k * 4 * D + u[:, None]) * D + d, d_mask, 0.0), y)
    y += tl.load(DownBias + k * D + d, d_mask, 0.0)
    tl.store(Y + offsets, x + dropout(y, seed, 2, index, P), mask)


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
    DAttended: tl.tensor,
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
    """Differentiate `tail`, recomputing its hidden layer. If the block TRAINS, also write what `weight_grad` reads."""
    k, member_rows, r, row_mask = tile(M, ROWS)
    d, d_mask = span(0, D, WIDE)
    offsets = r[:, None] * D + d
    mask = row_mask[:, None] & d_mask
    seed = tl.load(Seed + k)
    index = member_rows[:, None] * D + d
    n = tl.load(N + offsets, mask, 0.0)
    dy = dropout(tl.load(G + offsets, mask, 0.0), seed, 2, index, P).to(n.dtype)
    if TRAINS:
        tl.store(DY + offsets, dy, mask)
    dn = tl.zeros([ROWS, WIDE], tl.float32)
    for start in range(0, 4 * D, UNITS):
        u = start + tl.arange(0, UNITS)
        up = tl.load(Up + (k * D + d[:, None]) * 4 * D + u, d_mask[:, None], 0.0)
        h, slope = activate(dot(n, up) + tl.load(UpBias + k * 4 * D + u), ACTIVATION)
        down = tl.load(Down + (k * 4 * D + u[:, None]) * D + d, d_mask, 0.0)
        dh = (dot(dy, tl.trans(down)) * slope).to(n.dtype)
        if TRAINS:
            tl.store(Hidden + r[:, None] * 4 * D + u, h, row_mask[:, None])
            tl.store(DHidden + r[:, None] * 4 * D + u, dh, row_mask[:, None])
        dn = dot(dh, tl.trans(up), dn)
    dx = normalise_back(dn, n.to(tl.float32), tl.load(Scale + r, row_mask, 0.0), D)
    dx += tl.load(G + offsets, mask, 0.0)
    tl.store(DX + offsets, dx, mask)
    da = dropout(dx, seed, 1, index, P).to(n.dtype)
    if TRAINS:
        tl.store(DA + offsets, da, mask)
    for start in tl.range(0, D, SIDE, num_stages=1):
        c, c_mask = span(start, D, SIDE)
        project = tl.load(Project + (k * D + c[:, None]) * D + d, c_mask[:, None] & d_mask, 0.0)
        tl.store(DAttended + (r[:, None] * D + c), dot(da, tl.trans(project)), row_mask[:, None] & c_mask)


@triton.jit(do_not_specialize=["M"])
def weight_grad(
    N1: tl.tensor,
    DQKV: tl.tensor,
    Attended: tl.tensor,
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
    """Write partial sums over tokens of a block's weight gradients: twelve D × D squares, each with a bias row."""
    t = tl.program_id(0) % 12  # which square
    piece = tl.program_id(0) // 12  # a square is cut into pieces of SIDE × SIDE
    split = tl.program_id(1)
    splits = tl.num_programs(1)
    k = tl.program_id(2)
    A, Z, a_widths, z_widths = N1, DQKV + t * D, 1, 3  # the layer's input, and its output's gradient
    if t == 3:
        A, Z, z_widths = Attended, DA, 1
    if t >= 4:
        A, Z, z_widths = N2, DHidden + (t - 4) * D, 4
    if t >= 8:
        A, Z, a_widths, z_widths = Hidden + (t - 8) * D, DY, 4, 1
    A, Z = tl.multiple_of(A, 16), tl.multiple_of(Z, 16)
    ACROSS: tl.constexpr = (D + SIDE - 1) // SIDE
    i, i_mask = span(piece // ACROSS * SIDE, D, SIDE)
    j, j_mask = span(piece % ACROSS * SIDE, D, SIDE)
    dw = tl.zeros([SIDE, SIDE], tl.float32)
    db = tl.zeros([ROWS, SIDE], tl.float32)
    for start in range(split * ROWS, M, splits * ROWS):
        member_rows = start + tl.arange(0, ROWS)[:, None]
        z = tl.load(Z + (k * M + member_rows) * z_widths * D + j, (member_rows < M) & j_mask, 0.0)
        dw = dot(
            tl.trans(tl.load(A + (k * M + member_rows) * a_widths * D + i, (member_rows < M) & i_mask, 0.0)),
            z,
            dw,
        )
        db += z
    Out += ((k * splits + split) * 12 + t) * (D + 1) * D
    tl.store(Out + i[:, None] * D + j, dw, i_mask[:, None] & j_mask)
    if piece < ACROSS:
        tl.store(Out + D * D + j, tl.sum(db, 0), j_mask)
