"""The few sizes to which work is padded, so that a GPU meets the same shapes again and again."""


def round_up(size: int, unit: int, steps: int) -> int:
    """To a multiple of `unit`, and to one of `steps` sizes in each doubling."""
    units = max(1, -(-size // unit))
    stride = max(1, 2 ** (max(units - 1, 1).bit_length() - 1) // steps)
    return -(-units // stride) * stride * unit


def sizes_up_to(largest: int, unit: int, steps: int) -> list[int]:
    """All that `round_up` gives for sizes up to `largest`."""
    sizes = [unit]
    while sizes[-1] < largest:
        sizes.append(round_up(sizes[-1] + 1, unit, steps))
    return sizes
