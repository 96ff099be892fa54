"""Ends what a private Ray leaves behind, as HAProxy and the node's agents outlive a killed command.

Run as a program with the ids of Ray's processes. It acts once its standard input closes, however its parent ended.
"""

import select
import sys
from contextlib import suppress

import psutil


def main(roots: list[psutil.Process]) -> None:
    family = set(roots)
    while not select.select([sys.stdin], [], [], 1)[0]:
        family = {member for member in family if member.is_running()}
        for root in roots:
            with suppress(psutil.NoSuchProcess):
                family.update(root.children(recursive=True))
    for member in family:
        with suppress(psutil.NoSuchProcess):  # psutil also tells a process from a later one with its id
            member.kill()


if __name__ == "__main__":
    main([psutil.Process(int(pid)) for pid in sys.argv[1:]])
