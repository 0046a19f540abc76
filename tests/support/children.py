import time

import psutil


def all_end(processes):
    """Whether the processes end soon. An orphan that nobody reaps counts as ended."""

    def ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    for _ in range(1000):
        if all(map(ended, processes)):
            return True
        time.sleep(0.02)
    return False
