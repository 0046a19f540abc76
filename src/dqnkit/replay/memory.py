"""Refuses a replay that would not fit in memory, before it starts to fill."""

from dqnkit.errors import SettingError
from dqnkit.processes.memory import GIB, available_memory
from dqnkit.replay.ring import ROW

ROW_OVERHEAD = ROW.itemsize + 14  # with its share of the list of changes, and of a sum tree


def require_memory(capacity: int, payload_bytes: int) -> None:
    row_bytes = payload_bytes + ROW_OVERHEAD
    if capacity * row_bytes > (available := available_memory()):
        fits = int(float(f"{0.8 * max(available, 0) / row_bytes:.1e}"))
        raise SettingError(
            f"replay.capacity {capacity:,} needs {capacity * row_bytes / GIB:.1f} GiB of memory, "
            f"but {available / GIB:.1f} GiB is available; a capacity of {fits:,} fits"
        )
