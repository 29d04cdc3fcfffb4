"Cropping and masking in plain Python, one token at a time. The kernels must agree exactly."

from itertools import accumulate
from math import ceil

ONE = 2**24
CROP, RATE, SELECT, FORCE, ACTION, REPLACE, CHAIN, REDRAW, STRAND = range(9)


def fold(key, *counters):
    for counter in counters:
        x = (key + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        key = (x ^ x >> 31) >> 1
    return key


def unit(key):
    return (key >> 10) / 2**53


def draw(key, position):
    x = (position * 0x9E3779B9 + key) % 2**32
    x = (x ^ x >> 16) * 0x85EBCA6B % 2**32 ^ key >> 32
    x = (x ^ x >> 13) * 0xC2B2AE35 % 2**32
    return (x ^ x >> 16) >> 8


def crops(row, key, crop, max_length, overlap, head, tail, separator, eligible):
    "The positions that each of a row's examples keeps. `eligible(places, again)` finds a target."
    everything = list(range(len(row)))
    if len(row) <= max_length:
        return [everything]
    inner, room = everything[head : len(row) - tail], max_length - head - tail
    key, second_key = fold(key, 0, CROP), fold(key, 0, REDRAW)
    if crop == "windows":
        reach = len(inner) - overlap
        count = ceil(reach / (room - overlap))
        kept = [
            inner[i * reach // count : (i + 1) * reach // count + overlap] for i in range(count)
        ]
    elif crop == "chains":
        breaks = [i for i in inner if row[i] == separator]
        chains = [
            range(a + 1, b)
            for a, b in zip([head - 1, *breaks], [*breaks, len(row) - tail], strict=True)
        ]
        sizes = [0] * len(chains)
        while sum(sizes) < room - len(breaks):  # deal the room out a token at a time
            sizes[
                min((sizes[c], c) for c in range(len(chains)) if sizes[c] < len(chains[c]))[1]
            ] += 1
        for c, (chain, size) in enumerate(zip(chains, sizes, strict=True)):
            breaks += chain[fold(key, c) % (len(chain) - size + 1) :][:size]
        kept = [sorted(breaks)]
    else:
        spare = len(inner) - room
        start = {"random": key % (spare + 1), "start": 0, "center": spare // 2}[crop]
        kept = [inner[start : start + room]]
        if crop == "random" and not eligible(kept[0], False):
            windows = [inner[i : i + room] for i in range(spare + 1)]
            good = [window for window in windows if eligible(window, True)]
            kept = [good[second_key % len(good)]] if good else kept
    return [everything[:head] + places + everything[len(row) - tail :] for places in kept]


def weighted_chances(weights, expected):
    scale = 0.0
    while rest := sum_in_order(w for w in weights if w * scale < 1):
        better = (expected - sum(w * scale >= 1 for w in weights)) / rest
        if better <= scale:
            break
        scale = better
    return [ceil(min(1, w * scale) * ONE) for w in weights]


def sum_in_order(numbers):
    return [0, *accumulate(numbers)][-1]  # `sum` compensates rounding from Python 3.12 on


def targets(chances, key, span):
    chosen = []
    for i, here in enumerate(chances):
        u = draw(fold(key, SELECT), i)
        if span is None or i == 0:
            chosen.append(u < here)
            continue
        before = chances[i - 1]
        both = min(max(before * round((1 - 1 / span) * ONE) // ONE, before + here - ONE), here)
        chosen.append(
            u * before < both * ONE if chosen[-1] else u * (ONE - before) < (here - both) * ONE
        )
    if any(chances) and not any(chosen):
        point = fold(key, FORCE) % sum(chances)
        chosen[next(i for i, total in enumerate(accumulate(chances)) if total > point)] = True
    return chosen


def mask(tokens, key, masking, rates, maskable, weights, chains, odds, mask_id):
    """The ids and labels of one cropped row. `weights` and `chains` are per token; `chains[-1]`
    is the row's number of chains; `odds(position, token)` gives a dict of replacements."""
    rate = rates[int(unit(fold(key, RATE)) * len(rates))]
    able = [token in maskable for token in tokens]
    chances = [ceil(rate * ONE) * a for a in able]
    if masking.chain is not None:
        present = sorted({c for c, a in zip(chains, able, strict=False) if a}) or [0]
        random = masking.chain == "random"
        wanted = present[fold(key, CHAIN) % len(present)] if random else masking.chain % chains[-1]
        chances = [ONE * (a and c == wanted) for a, c in zip(able, chains, strict=False)]
    if weights is not None:
        chances = weighted_chances(
            [w * a for w, a in zip(weights, able, strict=True)], rate * sum(able)
        )
    ids, labels = list(tokens), [-100] * len(tokens)
    for i, chosen in enumerate(targets(chances, key, masking.span)):
        if chosen:
            labels[i], fate = tokens[i], draw(fold(key, ACTION), i)
            if fate < round(masking.mask * ONE):
                ids[i] = mask_id
            elif fate < round((masking.mask + masking.random) * ONE):
                choices = odds(i, tokens[i])
                totals = list(accumulate(choices.values()))
                point = unit(fold(key, REPLACE, i)) * totals[-1]
                ids[i] = next(c for c, total in zip(choices, totals, strict=True) if total > point)
    return ids, labels
