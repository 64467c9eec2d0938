"""The kernel that turns scores into losses and into weights, the loss's derivatives by them."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

_RULED_OUT = constexpr(-1e30)  # a logit; finite, so that no difference of two is NaN


@triton.jit
def _softplus(x: tensor) -> tensor:
    small = tl.exp(-tl.abs(x))
    # 1 + small would round a tiny loss away.
    rest = tl.where(small < 1e-3, small - small * small / 2, tl.log(1 + small))
    return tl.maximum(x, 0.0) + rest


@triton.jit
def _sigmoid(x: tensor) -> tensor:
    small = tl.exp(-tl.abs(x))
    return tl.where(x > 0, 1.0, small) / (1 + small)


@triton.jit
def _is_new(keys: tensor, known: tensor, known_count: tensor, HALVINGS: constexpr) -> tensor:
    """Say of each key whether the sorted `known` lack it. Without HALVINGS nothing is filtered."""
    if HALVINGS == 0:
        is_new = keys >= 0
    else:
        place = tl.zeros(keys.shape, tl.int64)  # of the last known key that is not greater
        span = known_count
        for _ in range(HALVINGS):
            half = span // 2
            place = tl.where(tl.load(known + place + half) <= keys, place + half, place)
            span -= half
        is_new = tl.load(known + place) != keys
    return is_new


@triton.jit
def _total(sizes: tensor, chunks: tensor) -> tensor:
    totals = tl.zeros([256], tl.int64)
    first = 0
    while first < chunks:
        places = first + tl.arange(0, 256)
        totals += tl.load(sizes + places, places < chunks, 0)
        first += 256
    return tl.sum(totals, 0)


@triton.jit
def _against(
    score: tensor,
    is_kept: tensor,
    answer: tensor,
    log_total: tensor,
    margin: tensor,
    sharpness: tensor,
    LOSS: constexpr,
    RIVALS: constexpr,
) -> tensor:
    """Return what negatives add to a fact's loss, and their weights.

    A softmax's loss comes from `log_total` alone, and its weights lack a factor for each fact.
    """
    if LOSS == "margin":
        excess = margin + score - answer
        loss = tl.maximum(excess, 0.0, tl.PropagateNan.ALL) / RIVALS
        weight = tl.where(excess > 0, 1.0 / RIVALS, 0.0)
    else:
        share = tl.exp(tl.where(is_kept, sharpness * score - log_total, _RULED_OUT))
        if LOSS == "self_adversarial":
            loss = share * _softplus(score + margin)
            weight = share * _sigmoid(score + margin)
        else:
            loss = tl.zeros_like(share)
            weight = share * sharpness
    return tl.where(is_kept, loss, 0.0), tl.where(is_kept, weight, 0.0)


@triton.jit
def _for_slope(weight: tensor, score: tensor, IS_L2: constexpr) -> tensor:
    """Divide by the distance where `slope` leaves that out. At distance 0 the gradient is 0."""
    if IS_L2:
        weight = tl.where(score < 0, weight / tl.maximum(-score, 1e-30), 0.0)
    return weight


@triton.jit(
    do_not_specialize=["facts", "sizes", "negatives", "chunks", "entity_count", "known_count"]
)
def weigh_scores(
    facts: tensor,
    sizes: tensor,
    negatives: tensor,
    known: tensor,
    scores: tensor,
    own_scores: tensor,
    weights: tensor,
    own_weights: tensor,
    losses: tensor,
    chunks: tensor,
    entity_count: tensor,
    known_count: tensor,
    margin: tensor,
    sharpness: tensor,
    n3: tensor,
    LOSS: constexpr,
    IS_L2: constexpr,
    IS_COMPLETE: constexpr,
    ADDS_SELF: constexpr,
    HALVINGS: constexpr,
    CHUNK: constexpr,
    NEGATIVES: constexpr,
    FACTS: constexpr,
    TILE: constexpr,
) -> None:
    """Write each fact's part of the batch's mean loss, and the weights of all its scores.

    Padding gets zeros. `known` has (relation · E + head) · E + tail for each fact to filter by.
    """
    count = chunks * CHUNK
    places = tl.program_id(0) * FACTS + tl.arange(0, FACTS)[:, None]
    is_within = places < count
    fact = tl.minimum(places, count - 1).to(tl.int64)
    is_fact = fact % CHUNK < tl.load(sizes + fact // CHUNK)
    portion = tl.where(is_fact, 1.0 / _total(sizes, chunks).to(tl.float32), 0.0)
    head = tl.load(facts + 3 * fact)
    query_key = (tl.load(facts + 3 * fact + 1) * entity_count + head) * entity_count
    drawn = negatives + fact // CHUNK * NEGATIVES
    answer = tl.load(own_scores + 3 * fact)
    loop = tl.load(own_scores + 3 * fact + 1)
    if ADDS_SELF:
        has_loop = _is_new(query_key + head, known, known_count, HALVINGS)
    else:
        has_loop = tl.full([FACTS, 1], False, tl.int1)

    # The log of the softmax's denominator, with a running maximum that keeps it from overflowing.
    top = tl.where(has_loop, sharpness * loop, _RULED_OUT)
    total = tl.full([FACTS, 1], 1.0, tl.float32)
    if LOSS != "margin":
        for first in range(0, NEGATIVES, TILE):
            columns = first + tl.arange(0, TILE)[None, :]
            is_drawn = columns < NEGATIVES
            keys = query_key + tl.load(drawn + columns, is_drawn, 0)
            is_kept = is_drawn & _is_new(keys, known, known_count, HALVINGS)
            score = tl.load(scores + fact * NEGATIVES + columns, is_drawn, 0.0)
            logits = tl.where(is_kept, sharpness * score, _RULED_OUT)
            higher = tl.maximum(top, tl.max(logits, 1, keep_dims=True))
            total *= tl.exp(top - higher)
            total += tl.sum(tl.exp(logits - higher), 1, keep_dims=True)
            top = higher
    log_total = top + tl.log(total)

    factor = portion  # on the negatives' weights
    if LOSS == "margin":
        loss = tl.zeros([FACTS, 1], tl.float32)
    elif LOSS == "self_adversarial":
        loss = _softplus(-answer - margin)
    elif IS_COMPLETE:
        loss = log_total - sharpness * answer
    else:
        loss = _softplus(log_total - sharpness * answer)
        factor *= _sigmoid(log_total - sharpness * answer)

    RIVALS: constexpr = NEGATIVES + ADDS_SELF
    added, d_loop = _against(loop, has_loop, answer, log_total, margin, sharpness, LOSS, RIVALS)
    loss += added
    pushed = d_loop
    for first in range(0, NEGATIVES, TILE):
        columns = first + tl.arange(0, TILE)[None, :]
        is_drawn = columns < NEGATIVES
        keys = query_key + tl.load(drawn + columns, is_drawn, 0)
        is_kept = is_drawn & _is_new(keys, known, known_count, HALVINGS)
        cells = fact * NEGATIVES + columns
        score = tl.load(scores + cells, is_drawn, 0.0)
        terms, weight = _against(score, is_kept, answer, log_total, margin, sharpness, LOSS, RIVALS)
        loss += tl.sum(terms, 1, keep_dims=True)
        pushed += tl.sum(weight, 1, keep_dims=True)
        tl.store(weights + cells, _for_slope(factor * weight, score, IS_L2), is_within & is_drawn)

    # The other two losses depend on differences of scores alone, so their weights add up to 0.
    pulled = _sigmoid(-answer - margin) if LOSS == "self_adversarial" else pushed
    loss += n3 * tl.load(own_scores + 3 * fact + 2)
    tl.store(losses + places, portion * loss, is_within)
    tl.store(own_weights + 3 * places, _for_slope(-factor * pulled, answer, IS_L2), is_within)
    tl.store(own_weights + 3 * places + 1, _for_slope(factor * d_loop, loop, IS_L2), is_within)
    tl.store(own_weights + 3 * places + 2, portion * n3, is_within)
