"""Refuses a replay that would not fit in memory, before it starts to fill."""

from pathlib import Path

import psutil

from dqnkit.errors import SettingError
from dqnkit.replay.ring import ROW

GIB = 2**30
ROW_OVERHEAD = ROW.itemsize + 14  # with its share of the list of changes, and of a sum tree
_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def available_memory() -> int:
    """Bytes that this process can still take: the machine's, or less inside a container."""
    available = int(psutil.virtual_memory().available)
    used = psutil.Process().memory_info().rss
    return min([available, *(limit - used for limit in _container_limits())])


def require_memory(capacity: int, payload_bytes: int) -> None:
    row_bytes = payload_bytes + ROW_OVERHEAD
    if capacity * row_bytes > (available := available_memory()):
        fits = int(float(f"{0.8 * max(available, 0) / row_bytes:.1e}"))
        raise SettingError(
            f"replay.capacity {capacity:,} needs {capacity * row_bytes / GIB:.1f} GiB of memory, "
            f"but {available / GIB:.1f} GiB is available; a capacity of {fits:,} fits"
        )


def _container_limits() -> list[int]:
    """The limits of this process's cgroup and of those above it, in either cgroup version."""
    files = []
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []:
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:
                files.append(_CGROUPS / folder / "memory.max")
            elif "memory" in controllers.split(","):
                files.append(_CGROUPS / "memory" / folder / "memory.limit_in_bytes")
    texts = [file.read_text().strip() for file in files if file.exists()]
    return [int(text) for text in texts if text.isdigit()]
