"""How much memory this process can still take."""

from pathlib import Path

import psutil

from dqnkit.errors import FileError

GIB = 2**30
_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def available_memory() -> int:
    """Bytes that this process can still take: the machine's, or less inside a container."""
    available = int(psutil.virtual_memory().available)
    used = psutil.Process().memory_info().rss
    return min([available, *(limit - used for limit in _container_limits())])


def require_room(needed: int, name: str) -> None:
    """Refuse to read the file `name`, if that takes more bytes than there are."""
    if needed > (available := available_memory()):
        raise FileError(
            f"{name} needs about {needed / GIB:,.1f} GiB of memory, but {available / GIB:.1f} GiB "
            "is available: read a part of it"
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
