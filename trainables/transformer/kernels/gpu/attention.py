"""Causal attention, with dropout.

B sequences a member, T tokens, D width, H heads, P dropout. QKV is (sequences, T, 3 D).
A tile has HEAD columns, of which D / H are real.
"""

import triton
import triton.language as tl

from trainables.transformer.kernels.gpu.primitives import dot, dropout, span

LOG2_E = tl.constexpr(1.44269504)


@triton.jit(do_not_specialize=["Seed", "B"])
def attend(
    QKV: tl.tensor,
    Out: tl.tensor,
    LogSum: tl.tensor,
    Seed: tl.tensor,
    B: int,
    T: tl.constexpr,
    D: tl.constexpr,
    H: tl.constexpr,
    P: tl.constexpr,
    HEAD: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Compute attention. A program takes some queries of one head through their keys, with a running softmax."""
    head = tl.program_id(0)
    start = tl.program_id(1) * ROWS
    e, e_mask = span(0, D // H, HEAD)
    sequence = head // H
    e = (head % H) * (D // H) + e
    seed = tl.load(Seed + sequence // B)
    base = QKV + sequence * T * 3 * D + e
    i = start + tl.arange(0, ROWS)
    q = tl.load(base + i[:, None] * 3 * D, (i[:, None] < T) & e_mask, 0.0)
    row_max = tl.full([ROWS], -1e30, tl.float32)
    row_sum = tl.zeros([ROWS], tl.float32)
    out = tl.zeros([ROWS, HEAD], tl.float32)
    for key_start in range(0, start + ROWS, 32):
        j = key_start + tl.arange(0, 32)
        key = tl.load(base + j[:, None] * 3 * D + D, (j[:, None] < T) & e_mask, 0.0)
        value = tl.load(base + j[:, None] * 3 * D + 2 * D, (j[:, None] < T) & e_mask, 0.0)
        s = tl.where(j[None, :] <= i[:, None], dot(q, tl.trans(key)) * (LOG2_E / (D // H) ** 0.5), -1e30)
        new_max = tl.maximum(row_max, tl.max(s, 1))
        p = tl.exp2(s - new_max[:, None])
        rescale = tl.exp2(row_max - new_max)
        row_sum = row_sum * rescale + tl.sum(p, 1)
        row_max = new_max
        p = dropout(p, seed, 0, (head % (B * H) * T + i[:, None]) * T + j[None, :], P)
        out = dot(p.to(q.dtype), value, out * rescale[:, None])
    tl.store(Out + (sequence * T + i[:, None]) * D + e, out / row_sum[:, None], (i[:, None] < T) & e_mask)
    tl.store(LogSum + head * T + i, row_max + tl.log2(row_sum), i < T)


@triton.jit
def _half_back(
    q: tl.tensor,
    do: tl.tensor,
    log_sum: tl.tensor,
    delta: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    dk: tl.tensor,
    dv: tl.tensor,
    i: tl.tensor,
    j: tl.tensor,
    seed: tl.tensor,
    head: tl.tensor,
    T: tl.constexpr,
    SCALE: tl.constexpr,
    P: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return the part of dq from queries i and keys j, and dk and dv with their parts added."""
    scores = dot(key, tl.trans(q)) * (LOG2_E * SCALE)
    p = tl.where(j[:, None] <= i[None, :], tl.exp2(scores - log_sum[None, :]), 0.0)
    p_dropped = dropout(p, seed, 0, (head * T + i[None, :]) * T + j[:, None], P)
    ds = (p_dropped * dot(value, tl.trans(do)) - p * delta[None, :]).to(q.dtype)
    return dot(tl.trans(ds), key), dot(ds, q, dk), dot(p_dropped.to(q.dtype), do, dv)


@triton.jit(do_not_specialize=["Seed", "B"])
def attend_back(
    QKV: tl.tensor,
    Out: tl.tensor,
    LogSum: tl.tensor,
    DOut: tl.tensor,
    DQKV: tl.tensor,
    Seed: tl.tensor,
    B: int,
    T: tl.constexpr,
    D: tl.constexpr,
    H: tl.constexpr,
    P: tl.constexpr,
    FIRST: tl.constexpr,
    HEAD: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    """Differentiate attention. A program holds two runs of a head's KEYS from FIRST; early queries skip the second.

    A longer sequence takes more launches, each adding to the queries' gradient, so there are no atomics.
    """
    head = tl.program_id(0)
    SCALE: tl.constexpr = (D // H) ** -0.5
    e, e_mask = span(0, D // H, HEAD)
    sequence = head // H
    e = (head % H) * (D // H) + e
    seed = tl.load(Seed + sequence // B)
    member_head = head % (B * H)
    j0, j1 = FIRST + tl.arange(0, KEYS), FIRST + KEYS + tl.arange(0, KEYS)
    offsets0, offsets1 = (sequence * T + j0[:, None]) * 3 * D + e, (sequence * T + j1[:, None]) * 3 * D + e
    mask0, mask1 = (j0[:, None] < T) & e_mask, (j1[:, None] < T) & e_mask
    k0, v0 = tl.load(QKV + offsets0 + D, mask0, 0.0), tl.load(QKV + offsets0 + 2 * D, mask0, 0.0)
    k1, v1 = tl.load(QKV + offsets1 + D, mask1, 0.0), tl.load(QKV + offsets1 + 2 * D, mask1, 0.0)
    dk0 = tl.zeros([KEYS, HEAD], tl.float32)
    dv0, dk1, dv1 = dk0, dk0, dk0
    for start in range(FIRST, T, ROWS):
        i = start + tl.arange(0, ROWS)
        r = sequence * T + i[:, None]
        mask = (i[:, None] < T) & e_mask
        q, do = tl.load(QKV + r * 3 * D + e, mask, 0.0), tl.load(DOut + r * D + e, mask, 0.0)
        delta = tl.sum(do.to(tl.float32) * tl.load(Out + r * D + e, mask, 0.0).to(tl.float32), 1)
        log_sum = tl.load(LogSum + head * T + i, i < T, 0.0)
        dq, dk0, dv0 = _half_back(
            q, do, log_sum, delta, k0, v0, dk0, dv0, i, j0, seed, member_head, T, SCALE, P
        )
        if start >= FIRST + KEYS:
            dq1, dk1, dv1 = _half_back(
                q, do, log_sum, delta, k1, v1, dk1, dv1, i, j1, seed, member_head, T, SCALE, P
            )
            dq += dq1
        dq *= SCALE
        if FIRST > 0:
            dq += tl.load(DQKV + r * 3 * D + e, mask, 0.0)
        tl.store(DQKV + r * 3 * D + e, dq, mask)
    tl.store(DQKV + offsets0 + D, dk0 * SCALE, mask0)
    tl.store(DQKV + offsets0 + 2 * D, dv0, mask0)
    tl.store(DQKV + offsets1 + D, dk1 * SCALE, mask1)
    tl.store(DQKV + offsets1 + 2 * D, dv1, mask1)
