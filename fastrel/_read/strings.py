"""Operations on `large_string` arrays of short cells, done on their bytes.

Each gives just what pyarrow's own function would, several times as fast, as it does not visit every string.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_COMMA, _POINT, _SPACE, _ZERO = b",. 0"


def _offsets(cells: pa.Array) -> np.ndarray:
    """Where each string starts among the array's bytes, and where the last one ends."""
    return np.frombuffer(cells.buffers()[1], np.int64)[cells.offset : cells.offset + len(cells) + 1]


def _bytes(cells: pa.Array) -> np.ndarray:
    return np.frombuffer(cells.buffers()[2], np.uint8)[: _offsets(cells)[-1]]


def _lengths(cells: pa.Array) -> np.ndarray:
    offsets = _offsets(cells)
    return offsets[1:] - offsets[:-1]


def _bytes_at(cells: pa.Array, places: np.ndarray) -> np.ndarray:
    """Such as each string's first or last byte. For an empty string that is a neighbour's, or a 0."""
    content = _bytes(cells)
    return content.take(places, mode="clip") if len(content) else np.zeros(len(places), np.uint8)


def trimmed(cells: pa.Array, characters: str | None = None) -> pa.Array:
    """Without white space at either end; or without these characters, which are spaces or not ASCII."""

    def plain(some: np.ndarray) -> bool:  # as signed numbers, the bytes beyond ASCII are negative
        return some.view(np.int8).min(initial=127) > _SPACE

    offsets = _offsets(cells)
    if plain(_bytes(cells)) or (
        plain(_bytes_at(cells, offsets[:-1])) and plain(_bytes_at(cells, offsets[1:] - 1))
    ):
        return cells
    return pc.utf8_trim(cells, characters) if characters else pc.utf8_trim_whitespace(cells)


def among(cells: pa.Array, words: pa.Array) -> np.ndarray:
    """Whether each string is one of these spellings of a blank: "", and short words that end in no digit."""
    lengths = _lengths(cells)
    found, wordy = lengths == 0, _bytes_at(cells, _offsets(cells)[1:] - 1) - np.uint8(_ZERO) > 9
    if len(rows := np.flatnonzero(wordy & ~found & (lengths <= _lengths(words).max()))):
        found[rows] = pc.is_in(cells.take(rows), words).to_numpy(zero_copy_only=False)
    return found


def without(cells: pa.Array, words: pa.Array) -> pa.Array:
    """With nulls in place of the strings that are `among` these words. The array must have no nulls yet."""
    found = among(cells, words)
    if not found.any():
        return cells
    kept = np.ones(cells.offset + len(cells), bool)
    kept[cells.offset :] = ~found
    validity = pa.py_buffer(np.packbits(kept, bitorder="little"))
    return pa.Array.from_buffers(
        cells.type, len(cells), [validity, *cells.buffers()[1:]], offset=cells.offset
    )


def marks_swapped(cells: pa.Array) -> pa.Array:
    """With a point for each comma, and a comma for each point."""
    content, difference = _bytes(cells), np.uint8(_COMMA ^ _POINT)
    swapped = content ^ ((content | difference) == _POINT).view(np.uint8) * difference
    buffers = [*cells.buffers()[:2], pa.py_buffer(swapped)]
    return pa.Array.from_buffers(cells.type, len(cells), buffers, offset=cells.offset)


def padded_or_longer(cells: pa.Array, n_bytes: int) -> np.ndarray:
    """The places of the strings that have something after a leading 0, or that are longer than this."""
    lengths, firsts = _lengths(cells), _bytes_at(cells, _offsets(cells)[:-1])
    return np.flatnonzero((firsts == _ZERO) & (lengths > 1) | (lengths > n_bytes))


def with_line_ends(cells: pa.Array) -> list[str]:
    """The strings that hold a line feed."""
    if not np.any(_bytes(cells) == ord("\n")):
        return []
    return cells.filter(pc.match_substring(cells, "\n")).to_pylist()


def mostly_single(cells: pa.Array) -> bool:
    """Whether the cells are about one character long, as most ratings are."""
    offsets = _offsets(cells)
    return 2 * (offsets[-1] - offsets[0]) <= 3 * len(cells)


def encoded(cells: pa.Array) -> pa.DictionaryArray:
    """As the narrowest codes that will do, and the distinct strings. The array must have no nulls."""
    offsets, single = _offsets(cells), _lengths(cells) == 1
    others = np.flatnonzero(~single)
    if 2 * len(others) > len(cells):
        coded = cells.dictionary_encode()
        return _with_codes(coded.indices.to_numpy(), coded.dictionary)
    # Most ratings are one character, whose byte can be turned into its code without hashing.
    firsts = _bytes_at(cells, offsets[:-1]) if len(others) else _bytes(cells)[offsets[0] :].copy()
    firsts[others] = firsts[single.argmax()]
    written, span = firsts.tobytes(), range(firsts.min(), firsts.max() + 1)
    used, codes = bytes(byte for byte in span if byte in written), firsts - np.uint8(span.start)
    for unused in set(span).difference(used):
        codes -= firsts > unused
    distinct = pa.array(list(used.decode()), cells.type)
    if len(others):
        rest = cells.take(others).dictionary_encode()
        distinct = pa.concat_arrays([distinct, rest.dictionary])
        codes = codes.astype(np.min_scalar_type(len(distinct)))
        codes[others] = len(used) + rest.indices.to_numpy()
    return _with_codes(codes, distinct)


def _with_codes(codes: np.ndarray, distinct: pa.Array) -> pa.DictionaryArray:
    narrow = codes.astype(np.min_scalar_type(len(distinct)), copy=False)
    return pa.DictionaryArray.from_arrays(narrow, distinct, safe=False)
