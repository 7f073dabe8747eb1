"""Validate the lines of delimited text before Polars parses them.

When Polars reads a subset of columns, it accepts ragged rows and drops the rows between two stray quotes.
Every line is therefore checked first, using bit masks with one bit per byte.
"""

import numpy as np
from numpy.typing import NDArray

Bits = NDArray[np.uint64]
Positions = NDArray[np.intp]

_TILE_BYTES = 2**19
_ONE = np.uint64(1)


def find_irregular_lines(data: bytes, separator: bytes, width: int) -> tuple[Positions, Positions]:
    """Find the lines that are not exactly one record of `width` fields. `data` must end in a line feed.

    Returns
    -------
    line_ends : (lines,)
        The offsets of the line feeds.
    irregular : ndarray
        The indices of blank, ragged or irregularly quoted lines.
    """
    byte_array = np.frombuffer(data, np.uint8)
    line_ends, irregular = [np.empty(0, np.intp)], [np.empty(0, bool)]
    start = 0
    while start < len(data):
        stop = data.find(b"\n", start + _TILE_BYTES) + 1 or len(data)
        tile_ends, is_irregular = _check_lines(
            byte_array[start:stop], separator[0], width, data.find(b'"', start, stop) >= 0
        )
        line_ends.append(tile_ends + start)
        irregular.append(is_irregular)
        start = stop
    return np.concatenate(line_ends), np.flatnonzero(np.concatenate(irregular))


def _check_lines(
    text: NDArray[np.uint8], separator: int, width: int, has_quotes: bool
) -> tuple[Positions, NDArray[np.bool_]]:
    line_feeds = _pack_bits(text == ord("\n"))
    line_ends = _find_set_bits(line_feeds)
    separators = _pack_bits(text == separator)
    line_lengths = _compute_differences(line_ends + 1) - (text[line_ends - 1] == ord("\r"))
    is_irregular = line_lengths <= width  # Too short to hold anything except separators.
    if has_quotes:
        quotes = _pack_bits(text == ord('"'))
        unclosed = (_count_bits_per_line(quotes, line_ends) & 1).astype(bool)
        closed, open_ends = quotes.copy(), line_ends[unclosed]
        # Close each open quote at the end of its line, so that later lines are unaffected.
        np.bitwise_or.at(closed, open_ends >> 6, _ONE << (open_ends & 63).view(np.uint64))
        in_quotes = _compute_prefix_xor(closed)
        boundary = separators | line_feeds | quotes
        may_open = _shift_forward(boundary)
        may_close = _shift_backward(boundary | (_pack_bits(text == ord("\r")) & _shift_backward(line_feeds)))
        stray_quotes = quotes & ((in_quotes & ~may_open) | (~in_quotes & ~may_close))
        is_irregular |= unclosed
        if stray_quotes.any():
            is_irregular |= _count_bits_per_line(stray_quotes, line_ends) > 0
        separators &= ~in_quotes
    return line_ends, is_irregular | (_count_bits_per_line(separators, line_ends) != width - 1)


def _pack_bits(flags: NDArray[np.bool_]) -> Bits:
    packed = np.zeros(len(flags) // 64 + 1, "<u8")
    packed.view(np.uint8)[: (len(flags) + 7) // 8] = np.packbits(flags, bitorder="little")
    return packed


def _find_set_bits(bits: Bits) -> Positions:
    """Return the indices of the set bits. If no two share a byte, searching by byte is several times faster."""
    packed = bits.view(np.uint8)
    byte_indices = np.flatnonzero(packed != 0)
    values = packed.take(byte_indices)
    if (values & (values - 1)).any():
        return np.flatnonzero(np.unpackbits(packed, bitorder="little").view(bool))
    return 8 * byte_indices + np.bitwise_count(values - 1)


def _compute_differences(cumulative: Positions) -> Positions:
    differences = cumulative.copy()
    differences[1:] -= cumulative[:-1]
    return differences


def _count_bits_per_line(bits: Bits, line_ends: Positions) -> Positions:
    """Count the set bits in each line."""
    word_indices = line_ends >> 6
    cumulative_counts = np.bitwise_count(bits).astype(np.intp).cumsum().take(word_indices)
    return _compute_differences(
        cumulative_counts - np.bitwise_count(bits.take(word_indices) >> (line_ends & 63).view(np.uint64))
    )


def _compute_prefix_xor(bits: Bits) -> Bits:
    """Set the bits from each odd-numbered set bit up to, but not including, the next."""
    parity = bits.copy()
    for shift in 1, 2, 4, 8, 16, 32:
        parity ^= parity << np.uint64(shift)
    parity[1:] ^= -np.bitwise_xor.accumulate(parity[:-1] >> np.uint64(63))
    return parity


def _shift_forward(bits: Bits) -> Bits:
    """Set each bit whose predecessor is set, and the first bit."""
    shifted = bits << _ONE
    shifted[1:] |= bits[:-1] >> np.uint64(63)
    shifted[0] |= _ONE
    return shifted


def _shift_backward(bits: Bits) -> Bits:
    shifted = bits >> _ONE
    shifted[:-1] |= bits[1:] << np.uint64(63)
    return shifted
