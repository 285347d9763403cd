"""Feeds a simulated drive to a Localizer, and holds the outcome against the drive's truth."""

import functools
from dataclasses import dataclass

import numpy as np

from registration_ros.config.settings import Settings
from registration_ros.localization.localizer import Localizer
from registration_ros.localization.messages import Cloud
from registration_ros.localization.prior_map import PriorMap
from registration_ros.simulation.drive import Capture
from registration_ros.simulation.scoring import score, trajectory_of
from registration_ros.simulation.site import warehouse

SECOND = 10**9
HALL = warehouse()


@functools.cache
def survey(site):
    return site.survey()


@functools.cache
def prior_of(site):
    return PriorMap.build(survey(site), Settings())


def started(drive, prior=None, **settings):
    """A localizer that has the site's map and is told the true start."""
    return Localizer(Settings(**{"initial_pose": drive.initial_pose, **settings}), prior or prior_of(drive.site))


def messages(drive):
    """Seconds into the drive, and a Cloud or an odometry Transform, in order of arrival."""
    for _, event in drive.events():
        yield (event.stamp_ns - drive.start_ns) / SECOND, event.cloud() if isinstance(event, Capture) else event


def on_clouds(drive, change):
    """`change(seconds, cloud)` gives the cloud to send, or None."""
    return ((t, change(t, message) if isinstance(message, Cloud) else message) for t, message in messages(drive))


def on_odometry(drive, change):
    return ((t, message if isinstance(message, Cloud) else change(t, message)) for t, message in messages(drive))


@dataclass
class Outcome:
    drive: object
    estimates: list
    statuses: list  # after each estimate

    def between(self, begin, end=np.inf):
        start_ns = self.drive.start_ns
        chosen = [k for k, one in enumerate(self.estimates) if begin <= (one.stamp_ns - start_ns) / SECOND < end]
        return Outcome(self.drive, [self.estimates[k] for k in chosen], [self.statuses[k] for k in chosen])

    @property
    def trusted(self):
        return [one for one in self.estimates if one.state.trusted]

    @property
    def states(self):
        return {one.state.value for one in self.estimates}

    @property
    def faults(self):
        return {fault.name: fault.message for status in self.statuses for fault in status.faults}

    def score(self, align=False):
        return score(trajectory_of(self.estimates), self.drive.truth(), max(len(self.estimates), 1), align)

    def offsets(self):
        """N x 3, of each trusted position from the true one."""
        rows = [one.T_map_base[:3, 3] - self.drive.truth_at(one.stamp_ns)[:3, 3] for one in self.trusted]
        return np.reshape(rows, (-1, 3))

    def assert_tracks(self, worst=0.03, coverage=1.0, align=False):
        result = self.score(align)
        assert result.coverage >= coverage, [(one.state.value, one.reason) for one in self.estimates]
        assert result.wrong == 0
        assert result.worst < worst


def run(localizer, drive, stream=None, mounts=None, wheels=None):
    """`wheels` takes the odometry in place of TF. A message that is a function is called."""
    for mount in drive.mounts() if mounts is None else mounts:
        localizer.add_transform(mount, static=True)
    outcome = Outcome(drive, [], [])

    def keep(estimates):
        outcome.estimates += estimates
        outcome.statuses += [localizer.status] * len(estimates)

    for _, message in messages(drive) if stream is None else stream:
        if isinstance(message, Cloud):
            localizer.add_cloud(message, message.frame)
        elif callable(message):
            message()
        elif message is not None:
            (wheels or localizer.add_transform)(message)
        keep(localizer.poll())
    keep(localizer.flush())
    return outcome


def with_call(stream, when, call):
    """The stream, with `call` made once at that time."""
    for t, message in stream:
        if call and t >= when:
            yield t, call
            call = None
        yield t, message
