"""Two releases side by side: when an experiment begins and ends, and who gets which arm."""

import hashlib
import time

from rayrec.artifacts.releases import Experiment, Release
from rayrec.errors import InputError


def beside(last: Release | None, staged: Release, share: float | None, by_run: bool = False) -> Release:
    """What to roll out, so that `staged` gets `share` of the users.

    With no share, naming either arm of an experiment lets that go on, as when a server is started again. With `by_run`,
    so does naming an arm's run that has been refreshed since, because Serve applies its config file again unasked.
    """
    running = last.experiment if last else None
    arms = last.arms.values() if last and running else []
    is_an_arm = any(arm.version == staged.version or (by_run and arm.run and arm.run == staged.run) for arm in arms)
    if last and is_an_arm and share is None:
        return last.model_copy(update={"serve": staged.serve, "keyed": staged.keyed})
    require_current(last, share)
    if last is None or share is None or share == 1:
        return staged
    # Other models or another share are counted afresh: users who changed arms would blur both.
    goes_on = running and (last.version, running.share) == (staged.version, share)
    began = running.began if running and goes_on else time.time_ns()
    return staged.model_copy(update={"experiment": Experiment(current=last.arms["current"], share=share, began=began)})


def require_current(last: Release | None, share: float | None) -> None:
    if last is None and (share or 1) < 1:
        raise InputError("serve.share needs a current release to stand beside. Serve that one first.")


def gets_new(release: Release, user: str | None, session: str | None) -> bool:
    """The same on every replica. A larger share keeps those who had the new arm, and other models draw anew."""
    if release.experiment is None or not (user or session):
        return False
    drawn = f"{release.experiment.current.version} {release.version} {user or session}".encode()
    return int.from_bytes(hashlib.blake2b(drawn, digest_size=8).digest()) < release.experiment.share * 2**64
