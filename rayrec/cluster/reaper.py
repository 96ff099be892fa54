"""Ends what a private Ray leaves behind, as HAProxy and the node's agents outlive a killed command.

Run as a program with a mark and the ids of Ray's processes. It acts once its standard input closes, however its parent
ended.
"""

import select
import sys
from contextlib import suppress

import psutil

MARK = "RAYREC_PRIVATE_RAY"  # a variable that all of one Ray's processes inherit


def main(mark: str, roots: list[psutil.Process]) -> None:
    """Ray's actors overwrite their environment with their title, and HAProxy may lose its parent between two looks.

    So a member is known either by its descent or by the mark.
    """
    family = set(roots)
    while not select.select([sys.stdin], [], [], 1)[0]:
        family = {member for member in family if member.is_running()}
        for root in roots:
            with suppress(psutil.NoSuchProcess):
                family.update(root.children(recursive=True))
    family.update(one for one in psutil.process_iter(["environ"]) if (one.info["environ"] or {}).get(MARK) == mark)
    for member in family:
        with suppress(psutil.NoSuchProcess):  # psutil also tells a process from a later one with its id
            member.kill()


if __name__ == "__main__":
    main(sys.argv[1], [psutil.Process(int(pid)) for pid in sys.argv[2:]])
