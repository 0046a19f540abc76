"""Turns a block's cells into numbers, flags and labels, however people have written them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dqnkit.errors import FileError
from dqnkit.kernels import Array
from dqnkit.spaces.step_batch import MAX_REWARD
from dqnkit.storage.datasets.columns import plain
from dqnkit.storage.datasets.table_files import Block

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "<na>")
# With the words that spreadsheets write in other languages.
TRUE = ("true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
FALSE = ("false", "falsch", "faux", "falso", "onwaar")
YES, NO = (*TRUE, "t", "yes", "y"), (*FALSE, "f", "no", "n")
_PADDING = ' \t\xa0\u200b\u202f\ufeff"'
_GROUPS = " \xa0\u202f'\u2019"  # between thousands, beside the mark that is not the decimal one
_MARKED = re.compile(r"[-+\d\s]*[.,][\d.,\s]+")
_SAY_WHICH = 'decimal="," or decimal="." says which mark the file has'
_OTHER = {".": ",", ",": "."}


def _number_pattern(mark: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{_OTHER[mark]}{_GROUPS}]\d{{3}})+)"
    return rf"^[-+−]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+−]?\d+)?$"


class Cells:
    """Reads the blocks of one table. Each error names the row and the column."""

    def __init__(self, path: Path, decimal: str | None, has_semicolons: bool) -> None:
        self.path, self.decimal, self.has_semicolons = path, decimal, has_semicolons

    def fault(self, row: int, name: str, cell: object, reason: str) -> FileError:
        is_missing = cell is None or str(cell).strip(_PADDING).casefold() in MISSING
        text = "the value is missing" if is_missing else f"{cell!r:.60} {reason}"
        return FileError(f"{self.path}, row {row}, column {name!r}: {text}")

    def require(self, block: Block, name: str, is_right: Array, reason: str) -> None:
        if not is_right.all():
            at = int(np.argwhere(~is_right)[0, 0])
            raise self.fault(block.rows[at], name, block.cells[name][at].as_py(), reason)

    def without_filler(self, block: Block) -> Block:
        """Leaves out blank rows, and the header where it comes again."""
        is_blank = is_header = pa.scalar(True)
        for name, cells in block.cells.items():
            if _is_text(cells):
                text = _trimmed(cells)
                is_blank = pc.and_(is_blank, pc.equal(text, ""))
                titles = pa.array([name.casefold(), plain(name), plain(name).replace("_", " ")])
                is_header = pc.and_(is_header, pc.is_in(pc.utf8_lower(text), titles))
            else:
                is_blank = pc.and_(is_blank, pc.is_null(cells, nan_is_null=True))
                is_header = pa.scalar(False)
            if not pc.any(is_filler := pc.or_(is_blank, is_header)).as_py():
                return block
        return block.only(~_array(is_filler))

    def find_decimal(self, block: Block, names: list[str]) -> None:
        """Go by the cells that only one mark can explain: `0,5` or `1.234,5`, but not `1,234`.

        Where semicolons part the cells, `1.234` is as doubtful.
        """
        if self.decimal:
            return
        texts = {n: _signed(_trimmed(block.cells[n])) for n in names if _is_text(block.cells[n])}
        if not texts:
            return
        text = pa.concat_arrays(texts.values())
        has_points, has_commas = (pc.any(pc.match_substring(text, m)).as_py() for m in ".,")
        if has_commas or (has_points and self.has_semicolons):
            point, comma = (
                _array(pc.match_substring_regex(text, _number_pattern(m))) for m in ".,"
            )
            if (point != comma).any():
                self.decimal = "," if comma.sum() > point.sum() else "."
                return
            for name, cells in texts.items():
                is_doubtful = _array(pc.match_substring_regex(cells, r"^[-+−]?\d+[.,]\d+$"))
                self.require(block, name, ~is_doubtful, f"could mean two numbers; {_SAY_WHICH}")
        elif has_points:
            self.decimal = "."

    def numbers(self, block: Block, name: str) -> Array:
        """(rows, width) floats. A cell of a Parquet file may hold a list."""
        cells, width = block.cells[name], 1
        if pa.types.is_nested(cells.type) and hasattr(cells.type, "value_type"):
            lengths = _array(pc.list_value_length(cells).fill_null(0))
            width = max(lengths[0], 1)
            self.require(block, name, lengths == width, f"is not a list of {width} numbers")
            cells = cells.flatten()
        values = self.parsed(cells).reshape(-1, width)
        if not (is_finite := abs(values) < MAX_REWARD).all():
            reason = "is not a finite number"
            if _is_text(cells) and _MARKED.fullmatch(str(cells[int(is_finite.argmin())])):
                reason += f" with the decimal mark {self.decimal!r}; {_SAY_WHICH}"
            self.require(block, name, is_finite, reason)
        return values

    def parsed(self, cells: pa.Array, yes: Sequence[str] = YES, no: Sequence[str] = NO) -> Array:
        """Floats, with NaN for each cell that is neither a number nor a word for 1 or 0."""
        if not _is_text(cells):
            try:
                return _array(pc.cast(cells, pa.float64(), safe=False))
            except pa.ArrowException:
                return np.full(len(cells), np.nan)
        with suppress(pa.ArrowException):  # clean numbers are read much faster
            if self.decimal != ",":
                return _array(pc.cast(cells, pa.float64()))
            if not pc.any(pc.match_substring(cells, ".")).as_py():
                return _array(pc.cast(pc.replace_substring(cells, ",", "."), pa.float64()))
        coded = pc.dictionary_encode(_trimmed(cells))
        text, mark = _signed(pc.utf8_lower(coded.dictionary)), self.decimal or "."
        is_number = pc.match_substring_regex(text, _number_pattern(mark))
        digits = pc.replace_substring_regex(text, f"^[+]|[{_OTHER[mark]}{_GROUPS}]", "")
        digits = pc.replace_substring(pc.replace_substring(digits, "−", "-"), ",", ".")
        values = _array(pc.cast(pc.if_else(is_number, digits, "nan"), pa.float64())).copy()
        values[_array(pc.is_in(text, pa.array(yes)))] = 1
        values[_array(pc.is_in(text, pa.array(no)))] = 0
        return values[_array(coded.indices)]

    def flags(self, block: Block, name: str) -> Array:
        values = self.parsed(block.cells[name])
        self.require(block, name, (values == 0) | (values == 1), "is neither true nor false")
        return values.astype(bool)

    def texts(self, block: Block, name: str, labels: list[str]) -> tuple[pa.Array, Array]:
        """The distinct texts, and each row's index among them. `labels` are never missing ones."""
        if pa.types.is_nested(block.cells[name].type):
            self.require(block, name, np.zeros(1, bool), "is not a single value")
        coded = pc.dictionary_encode(_trimmed(block.cells[name]))
        texts, indices = coded.dictionary, _array(coded.indices)
        missing = pa.array([word for word in MISSING if word not in labels], pa.string())
        self.require(block, name, ~_array(pc.is_in(pc.utf8_lower(texts), missing))[indices], "")
        is_garbled = _array(pc.match_substring(texts, "\ufffd"))
        hint = 'is not UTF-8: pass the file\'s encoding, such as encoding="cp1252"'
        self.require(block, name, ~is_garbled[indices], hint)
        return texts, indices


def _is_text(cells: pa.Array) -> bool:
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _trimmed(cells: pa.Array) -> pa.Array:
    return pc.utf8_trim(pc.cast(cells, pa.string()).fill_null(""), _PADDING)


def _signed(text: pa.Array) -> pa.Array:
    """Accounts write −5 as `(5)` or `5-`."""
    return pc.replace_substring_regex(text, r"^\((.+)\)$|^(.+)-$", r"-\1\2")


def _array(cells: pa.Array) -> Array:
    return np.asarray(cells.to_numpy(zero_copy_only=False))
